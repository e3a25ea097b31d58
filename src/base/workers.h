#pragma once

#include <cstdint>
#include <functional>

namespace ferry {

// A cancellation callback. Long loops call it between steps, and it throws to stop them.
using Poll = std::function<void()>;

// Installs `poll`, unless it is empty, as the callback that `poll_this_thread` runs during this object's lifetime. That
// lets a wait be cancelled behind an interface that takes no Poll, such as a read of a remote Source.
class PollScope {
 public:
  explicit PollScope(Poll poll);
  ~PollScope();
  PollScope(const PollScope&) = delete;
  PollScope& operator=(const PollScope&) = delete;

 private:
  Poll poll_;
  const Poll* outer_;
};

void poll_this_thread();

// Runs `work`, which must not throw, on the calling thread and up to `count - 1` others, and waits for them all.
// No thread outlives the call, so the process may fork at any other time.
void run_workers(unsigned count, const std::function<void()>& work);

// Runs `work` as above, but `work` may throw, and between steps must call the Poll that it is given. Once any thread
// has thrown, that Poll throws on the others to stop them, and the first exception is rethrown here. Each thread also
// has that Poll installed by a PollScope. The caller's own `poll` runs on the calling thread only.
void run_workers(unsigned count, const Poll& poll, const std::function<void(const Poll&)>& work);

// Returns how many threads to run for `useful` independent tasks. `wanted` is the user's limit, or 0 for all
// processors.
unsigned worker_count(unsigned wanted, uint64_t useful);

}  // namespace ferry
