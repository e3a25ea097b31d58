#pragma once

#include <functional>

namespace ferry {

// Long loops call it between steps. It throws to stop them.
using Poll = std::function<void()>;

// Runs `work`, which must not throw, on the calling thread and up to `count - 1` others, and waits for them all.
// No thread outlives the call, so the process may fork at any other time.
void run_workers(unsigned count, const std::function<void()>& work);

}  // namespace ferry
