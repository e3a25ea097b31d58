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

struct FillOptions {
  unsigned threads = 0;  // 0 for all that the process may use.
  // Takes the bytes of tensor data done so far. Runs on the calling thread, and may throw to stop the job.
  std::function<void(uint64_t done)> on_progress = {};
  Verify verify = Verify::kAlways;
  // Gives the address at which to make a tensor, in place of writing it to the sink; or null.
  std::function<std::byte*(size_t index)> memory = {};
  // Makes an outlet for each worker, which takes the tensors in place of the sink.
  std::function<std::unique_ptr<Outlet>()> outlet = {};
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

void warn_of_overflows(uint64_t count, Encoding type, const std::vector<std::string>& names,
                       const WarningHandler& on_warning);
// Of values that overflowed, of tensors in which many underflowed, and of the doubts of readers.
void warn_of_lost_values(const Layout& layout, const FillResult& result, const WarningHandler& on_warning);

}  // namespace ferry
