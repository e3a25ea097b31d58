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

using Moment = std::atomic<std::chrono::steady_clock::time_point>;

// What a file was when it first answered. Each later answer has to agree.
struct Identity {
  std::optional<uint64_t> size;
  Response response;
  std::string place;  // The URL that answered, with no query.
};

// A URL, and what its downloads have learned of it.
struct Resource {
  std::string name;  // For messages.
  Url url;
  std::shared_ptr<const Access> access;

  // The network's thread writes these. `identity` is set once, before any byte is handed on.
  std::optional<Identity> identity = {};
  std::optional<Url> redirected = {};
  bool resolver_sends_bytes = false;  // Its "/resolve/" URL has answered with the file, and not with a redirect.
  // When an answer last agreed with `identity`. Any thread may use it.
  std::unique_ptr<Moment> vouched = std::make_unique<Moment>();
};

// It starts at once, and is cancelled with this object. Any thread may wait for it.
class Download {
 public:
  // Takes the bytes in order, each once, on the network's thread. `offset` counts from the start of the range. It may
  // throw, and may be called even after this object is gone.
  using Receiver = std::function<void(uint64_t offset, std::span<const std::byte> bytes)>;

  // With no range, the whole file. A range stops at the end of the file.
  Download(std::shared_ptr<Resource> resource, std::optional<ByteRange> range, Receiver receiver);
  ~Download();
  Download(const Download&) = delete;
  Download& operator=(const Download&) = delete;

  // Returns how many bytes there are, once that is `count` or no more will come. Throws what has ended it short of
  // that.
  uint64_t wait_for(uint64_t count) const;
  // A file that is overwritten in place changes in the middle of a body. If this one is complete, and its end came long
  // after the file's newest answer, asks once more, and throws if it has changed.
  void check_unchanged() const;
  // It ended with no error, since the server would send only the whole file.
  bool was_range_ignored() const;
  // It failed, or belongs to the parent of this process. Only a new one can give the rest.
  bool is_lost() const;

 private:
  class Attempts;
  std::shared_ptr<Attempts> attempts_;
};

// Returns an API's answer with its whole body. Throws LimitError for one of over `most` bytes.
Response fetch(Resource resource, uint64_t most);

[[noreturn]] void fail_changed(std::string_view name);

}  // namespace ferry::remote
