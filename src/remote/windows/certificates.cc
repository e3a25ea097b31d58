// Windows' Schannel verifies a server during the handshake, but Wine's accepts any certificate. So the certificate is
// verified here too, before a request is sent.
#include <curl/curl.h>
#include <wincrypt.h>
#define SECURITY_WIN32
#include <schannel.h>
#include <sspi.h>

#include <memory>

#include "base/text.h"
#include "base/windows/win32.h"
#include "remote/curl_library.h"

namespace ferry::remote {
namespace {

// Returns "" if the request's URL is not of HTTPS.
std::wstring secure_host_of(CURL* request) {
  const char* text = nullptr;
  curl_easy_getinfo(request, CURLINFO_EFFECTIVE_URL, &text);
  if (!lower_case(text).starts_with("https:")) return {};
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  char* host = nullptr;
  if (curl_url_set(url.get(), CURLUPART_URL, text, 0) != CURLUE_OK ||
      curl_url_get(url.get(), CURLUPART_HOST, &host, 0) != CURLUE_OK)
    throw std::bad_alloc();  // libcurl has parsed this URL before.
  const std::shared_ptr<char> owner(host, curl_free);
  const std::string_view name = host;
  return win32::to_wide(name.starts_with('[') ? name.substr(1, name.size() - 2) : name);
}

bool is_trusted(const CERT_CONTEXT& certificate, std::wstring host) {
  char server_usage[] = szOID_PKIX_KP_SERVER_AUTH;
  char* usages[] = {server_usage};
  CERT_CHAIN_PARA wanted = {};
  wanted.cbSize = sizeof wanted;
  wanted.RequestedUsage.Usage = {1, usages};
  const CERT_CHAIN_CONTEXT* chain = nullptr;
  if (!::CertGetCertificateChain(nullptr, &certificate, nullptr, certificate.hCertStore, &wanted, 0, nullptr, &chain))
    return false;
  SSL_EXTRA_CERT_CHAIN_POLICY_PARA server = {{sizeof server}, AUTHTYPE_SERVER, 0, host.data()};
  CERT_CHAIN_POLICY_PARA policy = {sizeof policy, 0, &server};
  CERT_CHAIN_POLICY_STATUS status = {sizeof status, 0, 0, 0, nullptr};
  const bool is_checked = ::CertVerifyCertificateChainPolicy(CERT_CHAIN_POLICY_SSL, chain, &policy, &status) != 0;
  ::CertFreeCertificateChain(chain);
  return is_checked && status.dwError == 0;
}

int before_request(void* request, char* /*ip*/, char* /*own_ip*/, int /*port*/, int /*own_port*/) try {
  const std::wstring host = secure_host_of(request);
  if (host.empty()) return CURL_PREREQFUNC_OK;
  curl_tlssessioninfo* session = nullptr;
  const CERT_CONTEXT* certificate = nullptr;
  if (curl_easy_getinfo(request, CURLINFO_TLS_SSL_PTR, &session) != CURLE_OK || session->internals == nullptr ||
      ::QueryContextAttributesW(static_cast<CtxtHandle*>(session->internals), SECPKG_ATTR_REMOTE_CERT_CONTEXT,
                                &certificate) != SEC_E_OK)
    return CURL_PREREQFUNC_ABORT;
  const std::shared_ptr<const CERT_CONTEXT> owner(certificate, ::CertFreeCertificateContext);
  return is_trusted(*certificate, host) ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
} catch (const std::exception&) {
  return CURL_PREREQFUNC_ABORT;
}

}  // namespace

void trust_only_system_authorities(void* request) {
  curl_easy_setopt(request, CURLOPT_PREREQFUNCTION, before_request);
  curl_easy_setopt(request, CURLOPT_PREREQDATA, request);
}

}  // namespace ferry::remote
