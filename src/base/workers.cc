#include "base/workers.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "base/system.h"

namespace ferry {
namespace {

thread_local const Poll* thread_poll = nullptr;

}  // namespace

PollScope::PollScope(Poll poll) : poll_(std::move(poll)), outer_(thread_poll) {
  if (poll_) thread_poll = &poll_;
}

PollScope::~PollScope() { thread_poll = outer_; }

// While the callback runs, `quiet` replaces it with a no-op, so it can call poll_this_thread without recursing.
void poll_this_thread() {
  const Poll* const poll = thread_poll;
  if (poll == nullptr) return;
  const PollScope quiet([] {});
  (*poll)();
}

void run_workers(unsigned count, const std::function<void()>& work) {
  std::vector<std::thread> helpers;
  helpers.reserve(count);
  for (unsigned i = 1; i < count; ++i) {
    try {
      helpers.emplace_back(std::cref(work));
    } catch (const std::system_error&) {
      break;  // The system has no more threads to give, so the threads that did start do the whole job.
    }
  }
  work();
  for (std::thread& helper : helpers) helper.join();
}

void run_workers(unsigned count, const Poll& poll, const std::function<void(const Poll&)>& work) {
  struct Stopped {};
  constexpr std::chrono::milliseconds kPollInterval(20);
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<bool> stopped = false;
  std::mutex mutex;
  std::condition_variable finished;
  std::exception_ptr error;
  unsigned working = 0;

  const Poll* const outer = poll ? &poll : thread_poll;
  const Poll shared_poll = [&] {
    if (stopped) throw Stopped();
    if (outer != nullptr && std::this_thread::get_id() == caller) (*outer)();
  };
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (!error) error = std::current_exception();
      stopped = true;
    }
  };
  run_workers(count, [&] {
    std::unique_lock lock(mutex);
    ++working;
    lock.unlock();
    attempt([&] {
      const PollScope scope(shared_poll);
      work(shared_poll);
    });
    lock.lock();
    if (--working == 0) finished.notify_all();
    // The calling thread keeps polling until the others finish, since one of them may be in a long step.
    while (std::this_thread::get_id() == caller &&
           !finished.wait_for(lock, kPollInterval, [&] { return working == 0; })) {
      lock.unlock();
      attempt(shared_poll);
      lock.lock();
    }
  });
  if (error) std::rethrow_exception(error);
}

unsigned worker_count(unsigned wanted, uint64_t useful) {
  constexpr uint64_t kMost = 1024;
  if (useful <= 1) return 1;
  return static_cast<unsigned>(std::min<uint64_t>({wanted != 0 ? wanted : usable_processors(), useful, kMost}));
}

}  // namespace ferry
