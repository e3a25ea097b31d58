#include "remote/access.h"

#include <algorithm>

#include "base/fail.h"
#include "base/file_system.h"
#include "remote/environment.h"
#include "tensorferry/runtime.h"

namespace ferry::remote {
namespace {

std::chrono::milliseconds timeout_from_environment() {
  constexpr const char* kName = "TENSORFERRY_HTTP_TIMEOUT";
  const std::string text = first_variable({kName});
  // A request may wait in the queue behind a stalled one, for a third of the timeout, before its own timeout starts.
  // The default of 42 s keeps the sum under a minute.
  const double seconds = text.empty() ? 42 : parse_number<double>(text).value_or(0);
  if (!(seconds >= 0.1 && seconds <= 1e6))
    fail<std::invalid_argument>("{} is {}, but it takes a number of seconds, from 0.1", kName, quote(text));
  return std::chrono::milliseconds(static_cast<int64_t>(seconds * 1000));
}

// libcurl opens a CA bundle by its path later, when the working folder may have changed.
std::string absolute_if_given(const std::string& path) { return path.empty() ? path : absolute_path(path); }

}  // namespace

void RequestOptions::add_header(const std::string& line) {
  curl_slist* const list = Curl::get().list_append(headers_.get(), line.c_str());
  if (list == nullptr) throw std::bad_alloc();
  if (!headers_) headers_.reset(list);
  set(CURLOPT_HTTPHEADER, list);
}

Access::Access(Credentials credentials, Advice advice, const std::string& own_bundle)
    : timeout(timeout_from_environment()),
      credentials_(std::move(credentials)),
      advice_(std::move(advice)),
      // Under CGI, a client's "Proxy" header sets HTTP_PROXY, so that variable cannot be trusted ("httpoxy").
      http_proxy_(first_variable({"REQUEST_METHOD"}).empty()
                      ? first_variable({"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"})
                      : first_variable({"http_proxy", "all_proxy", "ALL_PROXY"})),
      https_proxy_(first_variable({"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"})),
      no_proxy_(first_variable({"no_proxy", "NO_PROXY"})) {
  if (!own_bundle.empty()) ca_locations_.push_back({absolute_if_given(own_bundle), ""});
  for (const char* name : {"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}) {
    const std::string bundle = absolute_if_given(path_variable({name}, ""));
    if (!bundle.empty() && std::ranges::count(ca_locations_, bundle, &CaLocation::bundle) == 0)
      ca_locations_.push_back({bundle, ""});
  }
  if (const std::string folder = absolute_if_given(path_variable({"SSL_CERT_DIR"}, "")); !folder.empty())
    ca_locations_.push_back({"", folder});
  if (ca_locations_.empty()) ca_locations_.emplace_back();
}

void Access::apply(const Url& url, size_t ca_index, RequestOptions& options) const {
  options.set(CURLOPT_URL, url.text().c_str());
  options.set(CURLOPT_USERAGENT, fmt::format("tensorferry/{}", version()).c_str());
  options.set(CURLOPT_PROXY, proxy_for(url).c_str());
  options.set(CURLOPT_NOPROXY, no_proxy_.c_str());

  const auto& [bundle, folder] = ca_locations_[ca_index];
  if (bundle.empty()) trust_only_system_authorities(options.handle());
  if (!bundle.empty()) options.set(CURLOPT_PROXY_CAINFO, bundle.c_str());
  if (!bundle.empty() || !folder.empty()) options.set(CURLOPT_CAINFO, bundle.empty() ? nullptr : bundle.c_str());
  // This turns off libcurl's default CA folder. Given both a folder and a bundle, libcurl parses the bundle again for
  // each connection.
  options.set(CURLOPT_CAPATH, folder.empty() ? nullptr : folder.c_str());

  // Schannel would otherwise refuse a certificate whose list of revocations is missing or out of reach, as behind many
  // proxies. The other TLS libraries do not look for that list.
  for (const CURLoption option : {CURLOPT_SSL_OPTIONS, CURLOPT_PROXY_SSL_OPTIONS})
    options.set(option, static_cast<long>(CURLSSLOPT_REVOKE_BEST_EFFORT));

  options.add_header("Accept-Encoding: identity");
  if (url.origin() != credentials_.origin) return;
  for (const std::string& header : credentials_.headers) options.add_header(header);
  if (credentials_.signer) {
    for (const std::string& header : credentials_.signer->headers_for(url, std::time(nullptr)))
      options.add_header(header);
  }
  if (credentials_.user.empty() && credentials_.password.empty()) return;
  options.set(CURLOPT_USERNAME, credentials_.user.c_str());
  options.set(CURLOPT_PASSWORD, credentials_.password.c_str());
}

bool Access::try_next_ca(size_t failed, size_t tried) const {
  if (tried >= ca_locations_.size()) return false;
  ca_index_ = (failed + 1) % ca_locations_.size();
  return true;
}

}  // namespace ferry::remote
