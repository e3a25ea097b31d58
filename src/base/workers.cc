#include "base/workers.h"

#include <system_error>
#include <thread>
#include <vector>

namespace ferry {

void run_workers(unsigned count, const std::function<void()>& work) {
  std::vector<std::thread> helpers;
  helpers.reserve(count);
  for (unsigned i = 1; i < count; ++i) {
    try {
      helpers.emplace_back(std::cref(work));
    } catch (const std::system_error&) {
      break;  // The system has no more threads to give; those that started do the job.
    }
  }
  work();
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace ferry
