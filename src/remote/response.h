#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "tensorferry/error.h"

namespace ferry::remote {

struct Response {
  // Parses the status line or one header line. A status line starts a new response.
  void add_line(std::string_view line);
  // Returns the value of the header `name`, which must be in lower case, or "" if there is no such header.
  std::string header(std::string_view name) const;
  bool is_success() const { return status == 200 || status == 206; }
  bool is_redirect() const;
  // Returns whether the same request may succeed later.
  bool is_transient_error() const;
  // Returns the status with its phrase, such as "404 Not Found".
  std::string status_text() const;

  int status = 0;
  std::map<std::string, std::string, std::less<>> headers;
  std::string body;  // For an error, the start of the body. For a success, only `fetch` fills it.
};

// The range of a file that a response's body holds.
struct ContentRange {
  // Throws a RemoteError that starts with `name` if the headers contradict each other or the body is compressed.
  static ContentRange of(const Response& response, std::string_view name);

  bool is_range = false;
  uint64_t start = 0;
  std::optional<uint64_t> end;
  std::optional<uint64_t> total;
};

// An HTTP error status that is final: retrying would not help, or has not helped.
class HttpError : public RemoteError {
 public:
  HttpError(const std::string& message, Response response)
      : RemoteError(message, response.status), response_(std::move(response)) {}

  const Response& response() const { return response_; }

 private:
  Response response_;
};

}  // namespace ferry::remote
