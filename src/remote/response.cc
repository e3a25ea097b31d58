#include "remote/response.h"

#include <algorithm>

#include "base/fail.h"

namespace ferry::remote {
namespace {

// The reason phrases of RFC 9110.
constexpr std::pair<int, std::string_view> kPhrases[] = {
    {400, "Bad Request"},
    {401, "Unauthorized"},
    {403, "Forbidden"},
    {404, "Not Found"},
    {407, "Proxy Authentication Required"},
    {408, "Request Timeout"},
    {410, "Gone"},
    {429, "Too Many Requests"},
    {500, "Internal Server Error"},
    {502, "Bad Gateway"},
    {503, "Service Unavailable"},
    {504, "Gateway Timeout"},
};

constexpr std::string_view kCompressions[] = {"gzip", "x-gzip", "deflate", "br", "zstd", "compress"};
constexpr uint64_t kLargestFile = uint64_t{1} << 62;

// Parses a Content-Range header such as "bytes 0-99/861", in which the total may be "*".
std::optional<ContentRange> parse_range(std::string_view text) {
  const size_t first = text.find_first_of("0123456789");
  const size_t dash = text.find('-', first);
  const size_t slash = text.find('/', dash);
  if (slash == std::string_view::npos) return std::nullopt;
  const auto start = parse_number<uint64_t>(text.substr(first, dash - first));
  const auto last = parse_number<uint64_t>(text.substr(dash + 1, slash - dash - 1));
  const auto total = parse_number<uint64_t>(text.substr(slash + 1));
  if (!start || !last || *last < *start || (!total && !text.ends_with("/*"))) return std::nullopt;
  if (std::max(*last, total.value_or(0)) > kLargestFile || *start >= total.value_or(kLargestFile)) return std::nullopt;
  // Some servers echo the requested end, even if it is past the end of the file.
  return ContentRange{true, *start, std::min(*last + 1, total.value_or(kLargestFile)), total};
}

}  // namespace

void Response::add_line(std::string_view line) {
  constexpr size_t kMostHeaders = 256;
  if (line.starts_with("HTTP/")) {
    *this = {};
    status = parse_number<int>(line.substr(line.find(' ') + 1, 3)).value_or(0);
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos && headers.size() < kMostHeaders) {
    headers[lower_case(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
  }
}

std::string Response::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

bool Response::is_redirect() const {
  return ((status >= 301 && status <= 303) || status == 307 || status == 308) && !header("location").empty();
}

bool Response::is_transient_error() const {
  return status == 408 || status == 429 || (status >= 500 && status != 501 && status != 505);
}

std::string Response::status_text() const {
  const auto* found = std::ranges::find(kPhrases, status, &std::pair<int, std::string_view>::first);
  return found == std::end(kPhrases) ? std::to_string(status) : fmt::format("{} {}", status, found->second);
}

ContentRange ContentRange::of(const Response& response, std::string_view name) {
  if (const std::string coding = lower_case(response.header("content-encoding"));
      std::ranges::count(kCompressions, coding) != 0) {
    fail<RemoteError>("{}: the server sends it compressed with {}, so it cannot be read at offsets; download it first",
                      name, coding);
  }
  const bool chunked = !response.header("transfer-encoding").empty();
  const auto length = chunked ? std::nullopt : parse_number<uint64_t>(response.header("content-length"));
  const std::string range = response.header("content-range");
  if (response.status == 200 && range.empty() && length.value_or(0) <= kLargestFile) return {false, 0, length, length};

  const std::optional<ContentRange> body_range = parse_range(range);
  if (!body_range || (length && body_range->start + *length != body_range->end))
    fail<RemoteError>("{}: the server's Content-Range is missing, or does not fit its answer; download it first", name);
  return *body_range;
}

}  // namespace ferry::remote
