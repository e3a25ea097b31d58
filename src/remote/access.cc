#include "remote/access.h"

#include <algorithm>

#include "base/fail.h"
#include "base/system.h"
#include "io/place.h"
#include "remote/environment.h"
#include "tensorferry/runtime.h"

namespace ferry::remote {
namespace {

std::chrono::milliseconds patience_from_environment() {
  constexpr const char* kName = "TENSORFERRY_HTTP_TIMEOUT";
  const std::string text = first_variable({kName});
  // A request may first queue behind another's stall, which takes a third as long: under a minute together.
  const double seconds = text.empty() ? 42 : parse_number<double>(text).value_or(0);
  if (!(seconds >= 0.1 && seconds <= 1e6))
    fail<std::invalid_argument>("{} is {}, but it takes a number of seconds, from 0.1", kName, quote(text));
  return std::chrono::milliseconds(static_cast<int64_t>(seconds * 1000));
}

// libcurl keeps a bundle by its name, and the working folder may change.
std::string absolute_path(const std::string& path) { return path.empty() ? path : Place(path).full_name(); }

}  // namespace

void RequestOptions::add_header(const std::string& line) {
  curl_slist* const list = Curl::get().list_append(headers_.get(), line.c_str());
  if (list == nullptr) throw std::bad_alloc();
  if (!headers_) headers_.reset(list);
  set(CURLOPT_HTTPHEADER, list);
}

Access::Access(Credentials credentials, Advice advice, const std::string& own_bundle)
    : patience(patience_from_environment()),
      credentials_(std::move(credentials)),
      advice_(std::move(advice)),
      // Under CGI, a request's own header sets HTTP_PROXY.
      http_proxy_(first_variable({"REQUEST_METHOD"}).empty()
                      ? first_variable({"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"})
                      : first_variable({"http_proxy", "all_proxy", "ALL_PROXY"})),
      https_proxy_(first_variable({"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"})),
      no_proxy_(first_variable({"no_proxy", "NO_PROXY"})) {
  if (!own_bundle.empty()) trusts_.push_back({absolute_path(own_bundle), ""});
  for (const char* name : {"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}) {
    const std::string bundle = absolute_path(path_variable({name}, ""));
    if (!bundle.empty() && std::ranges::count(trusts_, bundle, &Trust::bundle) == 0) trusts_.push_back({bundle, ""});
  }
  if (const std::string folder = absolute_path(path_variable({"SSL_CERT_DIR"}, "")); !folder.empty())
    trusts_.push_back({"", folder});
  if (trusts_.empty()) trusts_.emplace_back();
}

void Access::apply(const Url& url, size_t trust, RequestOptions& options) const {
  options.set(CURLOPT_URL, url.text().c_str());
  options.set(CURLOPT_USERAGENT, fmt::format("tensorferry/{}", version()).c_str());
  const std::string& proxy = url.scheme == "http" ? http_proxy_ : https_proxy_;
  options.set(CURLOPT_PROXY, proxy.c_str());
  options.set(CURLOPT_NOPROXY, no_proxy_.c_str());

  const auto& [bundle, folder] = trusts_[trust];
  if (!bundle.empty()) options.set(CURLOPT_PROXY_CAINFO, bundle.c_str());
  if (!bundle.empty() || !folder.empty()) options.set(CURLOPT_CAINFO, bundle.empty() ? nullptr : bundle.c_str());
  // libcurl's default folder is turned off: with a folder too, it parses the bundle anew for each connection.
  options.set(CURLOPT_CAPATH, folder.empty() ? nullptr : folder.c_str());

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

std::string Access::proxy_note(const Url& url) const {
  return (url.scheme == "http" ? http_proxy_ : https_proxy_).empty()
             ? ""
             : fmt::format(", and the proxy that {}_proxy or all_proxy names", url.scheme);
}

bool Access::try_other_trust(size_t failed, size_t tried) const {
  if (tried >= trusts_.size()) return false;
  trust_ = (failed + 1) % trusts_.size();
  return true;
}

}  // namespace ferry::remote
