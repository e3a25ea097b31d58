#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "tensorferry/error.h"

namespace ferry::remote {

struct Response {
  // Takes the status line or a header, as it arrives.
  void add_line(std::string_view line);
  // The name is in lower case. Empty if there is none.
  std::string header(std::string_view name) const;
  bool is_success() const { return status == 200 || status == 206; }
  bool is_redirect() const;
  // Whether the same request may fare better later.
  bool is_passing_fault() const;
  // "404 Not Found"
  std::string status_text() const;

  int status = 0;
  std::map<std::string, std::string, std::less<>> headers;
  std::string body;  // The start of it, unless it is a success.
};

// The part of a file that a body holds.
struct Portion {
  // Throws RemoteError, starting with `name`, for headers that contradict each other, or a body that is not the bytes.
  static Portion of(const Response& response, std::string_view name);

  bool is_range = false;
  uint64_t start = 0;
  std::optional<uint64_t> end;
  std::optional<uint64_t> total;
};

// A status that ends the request.
class Refusal : public RemoteError {
 public:
  Refusal(const std::string& message, Response response)
      : RemoteError(message, response.status), response_(std::move(response)) {}

  const Response& response() const { return response_; }

 private:
  Response response_;
};

}  // namespace ferry::remote
