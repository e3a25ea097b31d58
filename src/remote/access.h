// How a store's servers are reached, and as whom. The environment is read once, when a URL is opened.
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
  // They go with requests to this origin, and to no other.
  std::string origin = {};
  std::vector<std::string> headers = {};
  // For Basic authentication.
  std::string user = {};
  std::string password = {};
  std::optional<AwsSigner> signer = {};
};

// The options of one request. It must outlive the request.
class RequestOptions {
 public:
  explicit RequestOptions(CURL* handle) : handle_(handle) {}

  template <class Value>
  void set(CURLoption option, Value value) {
    Curl::get().set_option(handle_, option, value);
  }
  void add_header(const std::string& line);

 private:
  CURL* handle_;
  std::unique_ptr<curl_slist, decltype(Curl::list_free)> headers_{nullptr, Curl::get().list_free};
};

class Access {
 public:
  // What to do about a refusal. It must not repeat the server's words, which may hold the credentials.
  using Advice = std::function<std::string(const Response&)>;

  // `own_bundle` is the path of the store's own certificates, if it has any.
  Access(Credentials credentials, Advice advice, const std::string& own_bundle = {});

  void apply(const Url& url, size_t trust, RequestOptions& options) const;
  std::string advise(const Response& response) const { return advice_(response); }
  std::string proxy_note(const Url& url) const;

  // Each bundle and folder of certificates that the environment names is trusted, but libcurl takes one at a time.
  size_t trust() const { return trust_; }
  // The one to try after `failed`, which later requests then start with. False if none is left.
  bool try_other_trust(size_t failed, size_t tried) const;

  // For how long a request may make no progress, over all of its attempts.
  std::chrono::milliseconds patience;
  // Whether the time that a rate limit asks for is waited out, however much patience is left.
  bool waits_out_rate_limits = false;

 private:
  // At most one member is set. With neither, libcurl uses its default bundle.
  struct Trust {
    std::string bundle;
    std::string folder;
  };

  Credentials credentials_;
  Advice advice_;
  std::string http_proxy_;
  std::string https_proxy_;
  std::string no_proxy_;
  std::vector<Trust> trusts_;
  mutable std::atomic<size_t> trust_ = 0;
};

}  // namespace ferry::remote
