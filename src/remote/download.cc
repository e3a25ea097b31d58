// A Download is a state machine, `Attempts`, that runs on the network thread. `start` sets up one request for the bytes
// that are still missing, and `finish` decides from the outcome whether to stop or to send another request:
//
// A redirect is followed here, and not by libcurl, so that credentials go only to their own origin. Its target is
// cached for later ranges. A transient error, a stall or a cut body is retried with backoff, from the first missing
// byte. A success must match the file's Identity (its size, and its ETag or Last-Modified), which the first success
// records.
#include "remote/download.h"

#include <algorithm>
#include <system_error>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/system.h"
#include "codecs/crc.h"
#include "remote/network.h"

namespace ferry::remote {
namespace {

using namespace std::chrono_literals;
using Delay = std::optional<Clock::duration>;

constexpr int kMostRedirects = 10;
constexpr int kMostFailuresInARow = 6;
constexpr int kMostFailuresWhileBusy = 16;
constexpr int kMostRestarts = 40;
constexpr int kMostRateLimits = 5;
constexpr Clock::duration kLongestRateLimit = 10min;  // The hub's quotas are renewed every five minutes.
constexpr uint64_t kProgressBytes = 4096;  // A transfer that brings less than this for too long counts as stalled.
constexpr size_t kMostErrorBody = 16 << 10;
constexpr Clock::duration kRevalidateAfter = 500ms;  // A faster download is not revalidated, which saves a round trip.

std::string strong_part(const std::string& etag) { return etag.starts_with("W/") ? etag.substr(2) : etag; }

bool agrees(const Identity& first, const Response& response, std::optional<uint64_t> size) {
  if (first.size && size && first.size != size) return false;
  for (const std::string_view name : {"etag", "last-modified"}) {
    const std::string before = first.response.header(name);
    const std::string now = response.header(name);
    if (!before.empty() && !now.empty()) return strong_part(before) == strong_part(now);
  }
  return true;
}

bool is_certificate_error(CURLcode code) {
  return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
}

bool is_unreachable(CURLcode code) {
  return code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_RESOLVE_PROXY || code == CURLE_COULDNT_CONNECT ||
         code == CURLE_SSL_CONNECT_ERROR || code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT;
}

// libcurl's fuller messages are not used, since they may quote a URL or a proxy with its password.
std::string describe(CURL* handle, CURLcode code) {
  if (code == CURLE_OK || code == CURLE_PARTIAL_FILE) return "the server cut its answer short";
  if (code == CURLE_OPERATION_TIMEDOUT) return "the server stalled, and the request timed out";
  long number = 0;
  if (Curl::get().get_info(handle, CURLINFO_HTTP_CONNECTCODE, &number) == CURLE_OK && number >= 300)
    return fmt::format("the proxy answered {}", Response{static_cast<int>(number), {}, {}}.status_text());
  Curl::get().get_info(handle, CURLINFO_OS_ERRNO, &number);
  return Curl::get().describe(code) +
         (number == 0 ? "" : fmt::format(" ({})", std::system_category().message(static_cast<int>(number))));
}

// Returns the seconds until a spent quota is renewed, from the hub's `RateLimit: "api";r=0;t=55`, or else Retry-After.
std::chrono::seconds asked_wait(CURL* handle, const Response& response) {
  curl_off_t seconds = 0;
  Curl::get().get_info(handle, CURLINFO_RETRY_AFTER, &seconds);
  std::string limit = response.header("ratelimit");
  std::erase(limit, ' ');
  constexpr std::string_view kSpent = ";r=0;t=";
  if (const size_t at = limit.find(kSpent); response.status == 429 && at != std::string::npos) {
    const std::string rest = limit.substr(at + kSpent.size());
    seconds = parse_number<curl_off_t>(rest.substr(0, rest.find_first_of(";,"))).value_or(seconds);
  }
  return std::chrono::seconds(std::clamp<curl_off_t>(seconds, 0, 1'000'000));
}

// Returns whether this may be a "/resolve/" URL of the Hugging Face Hub, which redirects to a signed URL on a CDN. If
// the request has a Range header, the signature is valid only for that range.
bool is_resolver(const Url& url) { return url.path.find("/resolve/") != std::string::npos; }

// Returns an exponential delay with random jitter, so that requests which failed together do not retry together.
Clock::duration backoff(int failures) {
  const std::chrono::milliseconds longest = 125ms * (1 << std::min(failures, 5));
  return longest - std::chrono::milliseconds(random_number() % (longest.count() / 2));
}

}  // namespace

class Download::Attempts final : public Exchange {
 public:
  Attempts(std::shared_ptr<Resource> resource, std::optional<ByteRange> range, Receiver receiver)
      : Exchange(resource->url.origin()),
        resource_(std::move(resource)),
        name_(printable(resource_->name)),
        ranged_(range.has_value()),
        start_(range ? range->offset : 0),
        end_(range ? range->end() : kSaturated),
        receiver_(std::move(receiver)) {}

  void start(CURL* handle, Clock::duration queued) override {
    const Clock::time_point now = Clock::now();
    last_progress_ = last_progress_ ? *last_progress_ + queued : now;
    if (redirects_ == 0) {
      from_cached_redirect_ = resource_->redirected.has_value();
      url_ = first_url_ = resource_->redirected.value_or(resource_->url);
    }
    attempt_ = {.ca_index = resource_->access->ca_index(), .last_activity = now};

    RequestOptions& options = options_.emplace(handle);
    resource_->access->apply(url_, attempt_.ca_index, options);
    options.set(CURLOPT_NOSIGNAL, 1L);
    // Several HTTP/1.1 connections carry more data than the streams of one HTTP/2 connection do.
    options.set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
    // libcurl fills the buffer up to 100 times before it serves another request. So a file's first request has a small
    // buffer, which lets the following requests start sooner.
    options.set(CURLOPT_BUFFERSIZE, resource_->identity && end_ - start_ > (64 << 10) ? 256L << 10 : 64L << 10);
    options.set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    options.set(CURLOPT_HEADERFUNCTION, callback<&Attempts::take_header>);
    options.set(CURLOPT_HEADERDATA, this);
    options.set(CURLOPT_WRITEFUNCTION, callback<&Attempts::take_body>);
    options.set(CURLOPT_WRITEDATA, this);
    // A "/resolve/" URL is requested without a Range, so that its one redirect serves every range of the file.
    attempt_.resolves = ranged_ && is_resolver(url_) && !resource_->resolver_sends_bytes;
    if (ranged_ && !omits_range_ && !attempt_.resolves)
      options.add_header(fmt::format("Range: bytes={}-{}", position(), end_ - 1));
    // If-Match goes only to the URL that gave the ETag, since a server that redirects there may have another ETag.
    if (resource_->identity && resource_->identity->url == url_.origin() + url_.path) {
      const std::string etag = resource_->identity->response.header("etag");
      const auto is_plain = [](char c) { return c >= ' '; };
      if (etag.starts_with('"') && std::ranges::all_of(etag, is_plain)) options.add_header("If-Match: " + etag);
    }
  }

  bool is_stalled(Clock::time_point now) const override {
    return now - attempt_.last_activity > resource_->access->timeout / 3 || time_left(now) < 0s;
  }

  Delay finish(CURL* handle, CURLcode code) override {
    if (attempt_.error) std::rethrow_exception(attempt_.error);
    if (code == CURLE_ABORTED_BY_CALLBACK) code = CURLE_PEER_FAILED_VERIFICATION;  // See curl_library.h.
    const Response& response = attempt_.response;
    const bool answered = code == CURLE_OK || !response.body.empty();
    if (answered && response.is_redirect()) return follow();
    redirects_ = 0;
    if (answered && !response.is_success()) return after_http_error(handle);
    if (code == CURLE_OK && !attempt_.body_range) accept();
    if (attempt_.needs_range) return 0s;
    if (range_ignored || position() == end_) return std::nullopt;

    // The length was not announced, so the file ends where the body does.
    if (code == CURLE_OK && attempt_.body_range && !attempt_.body_range->end) {
      if (attempt_.position < position() || resource_->identity.value().size.value_or(position()) != position())
        fail_changed(name_);
      return std::nullopt;
    }
    const bool gained = attempt_.first_position && position() > *attempt_.first_position;
    // The server caps the size of its ranges, so ask for the rest at once.
    if (gained && attempt_.body_range && attempt_.body_range->end == position()) return 0s;
    return after_transfer_error(handle, code, gained);
  }

  void end(std::exception_ptr thrown) noexcept override {
    if (!thrown) completed = Clock::now();
    error = std::move(thrown);
    over = true;
  }

  const std::shared_ptr<Resource>& resource() const { return resource_; }

  Network& network = Network::get();
  std::atomic<bool> range_ignored = false;
  AtomicTime completed = {};  // Set before the last bytes count as received.
  std::atomic<bool> over = false;
  std::exception_ptr error;  // Set before `over`.

 private:
  struct Attempt {
    size_t ca_index = 0;
    Clock::time_point last_activity = {};
    bool resolves = false;     // The request has no Range, since a redirect is expected.
    bool needs_range = false;  // The server sent the whole file and no redirect, so ask again with a Range.
    uint32_t resent_crc = 0;   // The CRC of the bytes in this body that an earlier attempt had already received.
    Response response = {};
    std::optional<ContentRange> body_range = {};  // Set once a successful response is accepted.
    std::optional<uint64_t> first_position = {};  // The download's position when the response was accepted.
    uint64_t position = 0;                        // The file offset of the body's next byte.
    uint64_t uncounted = 0;                       // The bytes received since progress was last recorded.
    std::exception_ptr error = {};
  };

  // Adapts a method to a libcurl callback. The method returns false, or throws, to abort the request.
  template <bool (Attempts::*kMethod)(std::string_view)>
  static size_t callback(char* data, size_t /*one*/, size_t size, void* own) noexcept {
    auto& self = *static_cast<Attempts*>(own);
    try {
      return (self.*kMethod)({data, size}) ? size : 0;
    } catch (...) {
      self.attempt_.error = std::current_exception();
      return 0;
    }
  }

  uint64_t position() const { return start_ + received; }
  Clock::duration time_left(Clock::time_point now) const {
    return last_progress_.value_or(now) + resource_->access->timeout - now;
  }

  bool take_header(std::string_view line) {
    attempt_.response.add_line(line);
    return true;
  }

  bool take_body(std::string_view bytes) {
    if (!attempt_.response.is_success()) {
      attempt_.response.body += bytes;
      return attempt_.response.body.size() < kMostErrorBody;
    }
    if (!attempt_.body_range) accept();
    if (attempt_.needs_range || range_ignored || cancelled) return false;
    if ((attempt_.uncounted += bytes.size()) >= kProgressBytes) {
      last_progress_ = attempt_.last_activity = Clock::now();
      attempt_.uncounted = 0;
    }

    const uint64_t first = std::exchange(attempt_.position, attempt_.position + bytes.size());
    if (attempt_.position > attempt_.body_range->end.value_or(resource_->identity.value().size.value_or(kSaturated)))
      fail<RemoteError>("{}: the server sends more than it announced; download the file first", name_);
    if (!ranged_) check_resent(first, std::as_bytes(std::span(bytes)));
    if (const uint64_t last = std::min(attempt_.position, end_); last > position()) {
      receiver_(received, std::as_bytes(std::span(bytes)).subspan(position() - first, last - position()));
      if (last == end_) completed = Clock::now();
      received = last - start_;
    }
    return attempt_.position <= end_;
  }

  // A download with no range restarts from byte 0 after a cut. Checks that the repeated bytes have not changed.
  // `offset` is the file offset of `bytes`.
  void check_resent(uint64_t offset, std::span<const std::byte> bytes) {
    const size_t resent = offset < position() ? std::min<uint64_t>(position() - offset, bytes.size()) : 0;
    attempt_.resent_crc = crc32_of(bytes.first(resent), attempt_.resent_crc);
    if (resent != 0 && offset + resent == position() && attempt_.resent_crc != received_crc_) fail_changed(name_);
    received_crc_ = crc32_of(bytes.subspan(resent), received_crc_);
  }

  void accept() {
    const ContentRange body_range = ContentRange::of(attempt_.response, name_);
    if (attempt_.resolves) {
      resource_->resolver_sends_bytes = true;
      attempt_.needs_range = position() != 0 || !body_range.total;
      if (attempt_.needs_range) return;
    }
    pin(body_range.total);
    *resource_->validated_at = Clock::now();
    if (body_range.start > position())
      fail<RemoteError>("{}: the server sends another range than it was asked for; download the file first", name_);
    const std::optional<uint64_t> size = resource_->identity.value().size;
    range_ignored = ranged_ && !attempt_.resolves && (!size || (!body_range.is_range && (start_ != 0 || *size > end_)));
    if (!ranged_ && body_range.is_range && body_range.end != body_range.total)
      fail<RemoteError>("{}: the server sends a part of the file for the whole; download it first", name_);
    end_ = std::min(end_, size.value_or(body_range.total.value_or(kSaturated)));
    if (url_.text() != resource_->url.text()) resource_->redirected = url_;
    attempt_.body_range = body_range;
    attempt_.position = body_range.start;
    attempt_.first_position = position();
  }

  void pin(std::optional<uint64_t> size) {
    if (resource_->identity) {
      if (!agrees(*resource_->identity, attempt_.response, size)) fail_changed(name_);
      return;
    }
    resource_->identity = {size, attempt_.response, url_.origin() + url_.path};
    if (!commit_.empty()) resource_->identity->response.headers.emplace("x-repo-commit", commit_);
  }

  Delay follow() {
    if (++redirects_ > kMostRedirects)
      fail<RemoteError>("{}: the server redirects over {} times in a row; check the URL", name_, kMostRedirects);
    const std::optional<Url> next = url_.follow(attempt_.response.header("location"));
    if (!next) fail<RemoteError>("{}: the server redirects to something other than an http or https URL", name_);
    // The hub names the commit in its redirect, and the CDN does not.
    if (commit_.empty()) commit_ = attempt_.response.header("x-repo-commit");
    url_ = *next;
    return 0s;
  }

  // Drops the cached redirect that this download used, but not a newer one that another download has stored.
  void forget_redirect() {
    std::optional<Url>& redirected = resource_->redirected;
    if (from_cached_redirect_ && redirected && redirected->text() == first_url_.text()) redirected.reset();
  }

  Delay after_http_error(CURL* handle) {
    const Response& response = attempt_.response;
    if (response.status == 416 && !resource_->identity && !std::exchange(omits_range_, true)) return 0s;
    if (resource_->identity && (response.status == 412 || response.status == 416)) fail_changed(name_);
    // The cached redirect's URL may have expired.
    if (response.status != 429) forget_redirect();
    if (from_cached_redirect_ && !response.is_transient_error() && ++restarts_ < kMostRestarts) return 0s;

    const std::string what = fmt::format("{}: the server answered {}", name_, response.status_text());
    if (!response.is_transient_error())
      throw HttpError(fmt::format("{}; {}", what, resource_->access->advise(response)), response);
    found_busy = response.status == 429 || response.status == 503;
    // The server's rate limit may count the request that was redirected too, and so always refuse the request that
    // follows it. Caching the redirect's target lets the retry go straight there.
    if (found_busy && !from_cached_redirect_ && url_.text() != resource_->url.text()) resource_->redirected = url_;
    // A response that says when to retry does not count as a failure.
    if (const std::chrono::seconds wait = asked_wait(handle, response); wait > 0s) {
      if (resource_->access->waits_out_rate_limits && response.status == 429) {
        const Clock::duration delay = wait + 1s;  // The hub rounds its seconds down.
        last_progress_ = Clock::now() + delay;
        if (wait <= kLongestRateLimit && ++rate_limits_ <= kMostRateLimits) return delay;
      } else if (wait <= time_left(Clock::now())) {
        return wait + backoff(0);
      }
      throw HttpError(fmt::format("{}, and asks to wait {} s; try again then", what, wait.count()), response);
    }
    if (const Delay delay = next_delay(found_busy ? kMostFailuresWhileBusy : kMostFailuresInARow)) return delay;
    throw HttpError(
        fmt::format("{}, in {}; try again later", what, count_of(static_cast<uint64_t>(failures_), "attempt")),
        response);
  }

  Delay after_transfer_error(CURL* handle, CURLcode code, bool gained) {
    const Access& access = *resource_->access;
    if (is_certificate_error(code)) {
      if (access.try_next_ca(attempt_.ca_index, ++certificate_errors_)) return 0s;
      fail<RemoteError>(
          "{}: the certificate of {} cannot be verified ({}); if its authority is your own, name that one's "
          "certificate in SSL_CERT_FILE",
          name_, printable(url_.host), Curl::get().describe(code));
    }
    if (gained) failures_ = 0;
    if (gained && ++restarts_ < kMostRestarts) return backoff(0);
    forget_redirect();
    // If the server has never answered, a wrong address is likelier than a restart, so give up sooner.
    const bool wrong_address = is_unreachable(code) && !resource_->identity;
    if (const Delay delay = gained ? std::nullopt : next_delay(wrong_address ? 2 : kMostFailuresInARow)) return delay;
    const std::string proxy_note = access.proxy_for(url_).empty()
                                       ? ""
                                       : fmt::format(", and the proxy that {}_proxy or all_proxy names", url_.scheme);
    fail<RemoteError>("{}: cannot read from {}: {}, in {}; {}", name_, printable(url_.host), describe(handle, code),
                      count_of(static_cast<uint64_t>(failures_) + static_cast<uint64_t>(restarts_), "attempt"),
                      is_unreachable(code)               ? "check the address and the network" + proxy_note
                      : code == CURLE_OPERATION_TIMEDOUT ? "try again later, or raise TENSORFERRY_HTTP_TIMEOUT"
                                                         : "try again later");
  }

  Delay next_delay(int most_failures) {
    if (++failures_ >= most_failures) return std::nullopt;
    const Clock::duration delay = backoff(failures_);
    return delay < time_left(Clock::now()) ? Delay(delay) : std::nullopt;
  }

  const std::shared_ptr<Resource> resource_;
  const std::string name_;
  const bool ranged_;
  const uint64_t start_;
  uint64_t end_;
  const Receiver receiver_;

  Url first_url_;  // The URL at which the current chain of redirects started.
  Url url_;
  bool from_cached_redirect_ = false;  // The chain of redirects started from `Resource::redirected`.
  bool omits_range_ = false;           // The server answered the first range with 416, so the file is requested whole.
  std::string commit_;
  std::optional<RequestOptions> options_;
  Attempt attempt_;
  std::optional<Clock::time_point> last_progress_;
  int redirects_ = 0;
  int failures_ = 0;  // The failures since the last new byte.
  int restarts_ = 0;
  int rate_limits_ = 0;
  uint32_t received_crc_ = 0;  // The CRC of all bytes received. It is kept only for a download with no range.
  size_t certificate_errors_ = 0;
};

Download::Download(std::shared_ptr<Resource> resource, std::optional<ByteRange> range, Receiver receiver)
    : attempts_(std::make_shared<Attempts>(std::move(resource), range, std::move(receiver))) {
  attempts_->network.add(attempts_);
}

Download::~Download() {
  attempts_->cancelled = true;
  if (!attempts_->over && !attempts_->network.is_inherited()) attempts_->network.wake();
}

uint64_t Download::wait_for(uint64_t count) const {
  Attempts& attempts = *attempts_;
  const auto ready = [&] { return attempts.received >= count || attempts.over; };
  if (!ready()) {
    if (!attempts.urgent.exchange(true)) attempts.network.wake();
    attempts.network.wait(ready);
  }
  if (attempts.received < count && attempts.error) std::rethrow_exception(attempts.error);
  return attempts.received;
}

void Download::check_unchanged() const {
  const std::shared_ptr<Resource>& resource = attempts_->resource();
  if (attempts_->completed.load() <= resource->validated_at->load() + kRevalidateAfter) return;
  try {
    Download(resource, ByteRange{0, 1}, [](uint64_t /*offset*/, std::span<const std::byte> /*bytes*/) {}).wait_for(1);
  } catch (const HttpError&) {
    *resource->validated_at = Clock::now();  // An HTTP error, as for an expired signed URL, does not show a change.
  }
}

bool Download::was_range_ignored() const { return attempts_->range_ignored; }

bool Download::is_lost() const {
  return attempts_->over ? attempts_->error != nullptr : attempts_->network.is_inherited();
}

Response fetch(Resource resource, uint64_t most) {
  const auto text = std::make_shared<std::string>();
  const auto append = [text, most, name = resource.name](uint64_t /*offset*/, std::span<const std::byte> bytes) {
    if (text->size() + bytes.size() > most)
      fail<LimitError>("{}: the server's answer is over {}; raise max_header_size", printable(name), format_size(most));
    text->append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  const auto shared = std::make_shared<Resource>(std::move(resource));
  Download(shared, std::nullopt, append).wait_for(kSaturated);
  Response response = shared->identity.value().response;
  response.body = std::move(*text);
  return response;
}

void fail_changed(std::string_view name) {
  fail<RemoteError>("{}: the file changed on the server while it was being read; open it again", printable(name));
}

}  // namespace ferry::remote
