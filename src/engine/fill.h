// The engine fills in the Layouts of one or more files on all threads, in constant memory.
#pragma once

#include <chrono>
#include <functional>

#include "plan/layout.h"
#include "plan/outlet.h"
#include "tensorferry/open.h"

namespace ferry {

inline constexpr std::chrono::milliseconds kProgressInterval(50);

// Calls a progress callback at most once in each kProgressInterval. It is not thread-safe.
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
  unsigned threads = 0;  // 0 means one for each CPU that the process may use.
  // Receives the number of bytes of tensor data done so far. It runs on the calling thread, and may throw to stop the
  // job.
  std::function<void(uint64_t done)> on_progress = {};
  bool verify = true;
  // The last two options are only for a single layout.
  // If set, returns the address of the memory that receives tensor `index`, which is then not written to the sink.
  std::function<std::byte*(size_t index)> memory = {};
  // If set, each worker calls this once, and sends its pieces to the returned Outlet instead of the sink.
  std::function<std::unique_ptr<Outlet>()> outlet = {};
};

// The sink of a job that fills memory, or that only measures.
class DiscardingSink final : public Sink {
 public:
  void write(uint64_t /*offset*/, std::span<const std::byte> /*bytes*/) override {}
  void commit() override {}
};

struct FillResult {
  uint64_t size = 0;
  std::vector<PassResult> tensors;
};

// One of several files that are filled together. Either function may run on any thread. A file is opened just before
// its first tensor is written, and finished files are closed while others wait, so a job needs few file descriptors.
struct FillFile {
  const Layout& layout;
  std::function<Sink&()> open;
  // Runs when every byte of the file has been written.
  std::function<void(FillResult result)> close;
};

// Writes every byte of the files, and leaves the commits to the caller. The first exception on any thread stops the
// others, and is thrown from here. The bytes do not depend on the number of threads, or on the other files.
//
// A tensor that several files have under one name is read once, and is encoded once for each of its encodings.
void fill(std::span<const FillFile> files, const FillOptions& options);

// Fills a single file. Only the sink's `write` is called on other threads.
FillResult fill(const Layout& layout, Sink& sink, const FillOptions& options);

// Does the work of `fill` for a layout that has `pack`. A tensor that needs decoding or a cast goes through a temporary
// file first.
FillResult stage_and_pack(const Layout& layout, Sink& sink, const FillOptions& options);

}  // namespace ferry
