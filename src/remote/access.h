// The credentials, proxies, certificates and timeout for a store's requests. The environment is read once, on opening.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "remote/aws_signature.h"
#include "remote/curl.h"
#include "remote/response.h"
#include "remote/url.h"

namespace ferry::remote {

struct Credentials {
  // The credentials are sent only to this origin (scheme, host and port).
  std::string origin = {};
  std::vector<std::string> headers = {};
  // For Basic authentication.
  std::string user = {};
  std::string password = {};
  std::optional<AwsSigner> signer = {};
};

// Sets the options of a libcurl handle, and owns its list of headers. It must outlive the request.
class RequestOptions {
 public:
  explicit RequestOptions(CURL* handle) : handle_(handle) {}

  template <class Value>
  void set(CURLoption option, Value value) {
    Curl::get().set_option(handle_, option, value);
  }
  void add_header(const std::string& line);
  CURL* handle() const { return handle_; }

 private:
  CURL* handle_;
  std::unique_ptr<curl_slist, decltype(Curl::list_free)> headers_{nullptr, Curl::get().list_free};
};

class Access {
 public:
  // Returns advice for the user about an HTTP error. It must not quote the server, which may echo the credentials.
  using Advice = std::function<std::string(const Response&)>;

  // `own_bundle` is the path of a CA bundle for this store alone, such as AWS_CA_BUNDLE, or "".
  Access(Credentials credentials, Advice advice, const std::string& own_bundle = {});

  void apply(const Url& url, size_t ca_index, RequestOptions& options) const;
  std::string advise(const Response& response) const { return advice_(response); }
  // Returns "" if no proxy serves the scheme of `url`.
  const std::string& proxy_for(const Url& url) const { return url.scheme == "http" ? http_proxy_ : https_proxy_; }

  // Every CA bundle and folder that the environment names is trusted. libcurl takes one at a time, so they are tried in
  // turn. Returns the index of the one to try first.
  size_t ca_index() const { return ca_index_; }
  // Makes this and later requests use the CA location after the one at index `failed`. `tried` is how many locations
  // have failed for this request. Returns false if that is all of them.
  bool try_next_ca(size_t failed, size_t tried) const;

  // The time for which a request may make no progress, over all of its attempts.
  std::chrono::milliseconds timeout;
  // Whether a request waits as long as a rate limit asks, even past `timeout`.
  bool waits_out_rate_limits = false;

 private:
  // At most one member is set. With neither, libcurl uses its default bundle.
  struct CaLocation {
    std::string bundle;
    std::string folder;
  };

  Credentials credentials_;
  Advice advice_;
  std::string http_proxy_;
  std::string https_proxy_;
  std::string no_proxy_;
  std::vector<CaLocation> ca_locations_;
  mutable std::atomic<size_t> ca_index_ = 0;
};

}  // namespace ferry::remote
