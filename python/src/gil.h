// Taking and releasing the GIL, safely while Python shuts down.
//
// Before version 3.14, Python ends a daemon thread that wants the GIL during shutdown by unwinding its stack, which in
// C++ aborts the process. These classes put the thread to sleep for good instead, as later versions do.
#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace ferry::python {

inline std::atomic<std::thread::id> exiting_thread;

inline void park_if_python_has_ended() {
  while (Py_IsInitialized() == 0 && std::this_thread::get_id() != exiting_thread) {
    std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

// Calls `take` to get the GIL. It is never inlined, so that its guard runs before unwinding reaches a noexcept caller.
template <class Take>
[[gnu::noinline]] auto guarded(Take take) {
  struct Guard {
    ~Guard() { park_if_python_has_ended(); }
  };
  park_if_python_has_ended();
  const Guard guard;
  return take();
}

// Arranges to record which thread shuts Python down, since that thread must never sleep. Call this once, on import.
inline void watch_for_exit() {
  const auto note = nanobind::cpp_function([] { exiting_thread = std::this_thread::get_id(); });
  nanobind::module_::import_("atexit").attr("register")(note);
}

class WithGil {
 public:
  WithGil() : state_(guarded(PyGILState_Ensure)) {}
  ~WithGil() {
    park_if_python_has_ended();
    PyGILState_Release(state_);
  }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  PyGILState_STATE state_;
};

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil() {
    guarded([this] { PyEval_RestoreThread(state_); });
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

}  // namespace ferry::python
