// Fetching a range of a file, or all of it, through redirects and faults.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "io/read_ahead.h"
#include "remote/access.h"

namespace ferry::remote {

using AtomicTime = std::atomic<std::chrono::steady_clock::time_point>;

// A file's size and headers in its first successful response. Every later response must have the same size, and the
// same ETag or Last-Modified.
struct Identity {
  std::optional<uint64_t> size;
  Response response;
  std::string url;  // The URL that sent the response, without its query.
};

// A remote file's URL, and the state that all downloads of that file share.
struct Resource {
  std::string name;  // For messages.
  Url url;
  std::shared_ptr<const Access> access;

  // The network thread writes these three fields. `identity` is set once, before any byte is delivered.
  std::optional<Identity> identity = {};
  std::optional<Url> redirected = {};
  bool resolver_sends_bytes = false;  // The "/resolve/" URL has answered with the file itself, and not with a redirect.
  // The time at which a response last agreed with `identity`. Any thread may use it.
  std::unique_ptr<AtomicTime> validated_at = std::make_unique<AtomicTime>();
};

// A download starts in its constructor, and is cancelled by its destructor. Any thread may wait for it.
class Download {
 public:
  // Receives each byte once, in order, on the network thread. `offset` counts from the start of the range. A Receiver
  // may throw, and may be called even after the Download is destroyed.
  using Receiver = std::function<void(uint64_t offset, std::span<const std::byte> bytes)>;

  // Downloads `range`, clipped to the end of the file, or the whole file if there is no range.
  Download(std::shared_ptr<Resource> resource, std::optional<ByteRange> range, Receiver receiver);
  ~Download();
  Download(const Download&) = delete;
  Download& operator=(const Download&) = delete;

  // Waits until `count` bytes have arrived or the download has ended, and returns how many have arrived. Throws the
  // download's error if it failed before `count`.
  uint64_t wait_for(uint64_t count) const;
  // Detects a file that was overwritten in place while its body was being sent. If this download finished long after
  // the file was last validated, requests one more byte, and throws if the file has changed.
  void check_unchanged() const;
  // Returns whether the download stopped, without an error, because the server would send only the whole file.
  bool was_range_ignored() const;
  // Returns whether the download failed or was inherited through a fork. Only a new Download can then get the rest.
  bool is_lost() const;

 private:
  class Attempts;
  std::shared_ptr<Attempts> attempts_;
};

// Downloads a whole response, such as an API's, into memory. Throws LimitError if the body is over `most` bytes.
Response fetch(Resource resource, uint64_t most);

[[noreturn]] void fail_changed(std::string_view name);

}  // namespace ferry::remote
