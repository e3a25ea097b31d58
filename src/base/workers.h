#pragma once

#include <cstdint>
#include <functional>

namespace ferry {

// Long loops call it between steps. It throws to stop them.
using Poll = std::function<void()>;

// While it lives, `poll_this_thread` runs `poll`, if that is set. It is for waits that lie under an interface with no
// Poll, such as a read of a remote Source.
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

// The same for work that may throw, and that calls the Poll it is given between steps. The first exception stops the
// other threads there, and is thrown from here. `poll` runs on the calling thread only. Each is in a PollScope.
void run_workers(unsigned count, const Poll& poll, const std::function<void(const Poll&)>& work);

// How many to run when there is work for `useful`. `wanted` is 0 for all that the process may use.
unsigned worker_count(unsigned wanted, uint64_t useful);

}  // namespace ferry
