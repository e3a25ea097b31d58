// The engine: fills in a Layout on all threads, in constant memory.
#pragma once

#include <chrono>
#include <functional>

#include "io/extent.h"
#include "plan/layout.h"
#include "plan/outlet.h"
#include "tensorferry/open.h"

namespace ferry {

inline constexpr std::chrono::milliseconds kProgressInterval(50);

// Passes progress on, but no more often than that. For one thread.
class ThrottledProgress {
 public:
  explicit ThrottledProgress(std::function<void(uint64_t done)> on_progress) : on_progress_(std::move(on_progress)) {}

  void operator()(uint64_t done) {
    if (!on_progress_ || std::chrono::steady_clock::now() < next_) return;
    on_progress_(done);
    next_ = std::chrono::steady_clock::now() + kProgressInterval;
  }

 private:
  std::function<void(uint64_t done)> on_progress_;
  std::chrono::steady_clock::time_point next_;
};

struct FillOptions {
  unsigned threads = 0;  // 0 for all that the process may use.
  // Takes the bytes of tensor data done so far. Runs on the calling thread, and may throw to stop the job.
  std::function<void(uint64_t done)> on_progress = {};
  bool verify = true;
  // Gives the address at which to make a tensor, in place of writing it to the sink; or null.
  std::function<std::byte*(size_t index)> memory = {};
  // Makes an outlet for each worker, which takes the tensors in place of the sink.
  std::function<std::unique_ptr<Outlet>()> outlet = {};
};

// For a job that fills memory, or only measures.
class DiscardingSink final : public Sink {
 public:
  void write(uint64_t /*offset*/, std::span<const std::byte> /*bytes*/) override {}
  void commit() override {}
};

struct FillResult {
  uint64_t size = 0;
  std::vector<PassResult> tensors;
};

// Writes every byte of the file to `sink`, and leaves the commit to the caller. The first exception on any thread stops
// the others, and is thrown from here. The bytes do not depend on the number of threads.
FillResult fill(const Layout& layout, Sink& sink, const FillOptions& options);

// What `fill` does for a layout with `pack`. A tensor that has to be decoded or cast first goes to a temporary file.
FillResult stage_and_pack(const Layout& layout, Sink& sink, const FillOptions& options);

}  // namespace ferry
