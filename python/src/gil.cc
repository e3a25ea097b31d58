#include "gil.h"

#include <nanobind/nanobind.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace ferry::python {
namespace {

std::atomic<std::thread::id> exiting_thread;

void park_if_python_has_ended() {
  while (Py_IsInitialized() == 0 && std::this_thread::get_id() != exiting_thread) {
    std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

// Calls `take` to get the GIL. If Python unwinds this thread's stack instead, Guard's destructor puts the thread to
// sleep. The function is never inlined, so that the destructor runs before unwinding reaches a noexcept caller.
template <class Take>
[[gnu::noinline]] auto guarded(Take take) {
  struct Guard {
    ~Guard() { park_if_python_has_ended(); }
  };
  park_if_python_has_ended();
  const Guard guard;
  return take();
}

}  // namespace

void watch_for_exit() {
  const auto note = nanobind::cpp_function([] { exiting_thread = std::this_thread::get_id(); });
  nanobind::module_::import_("atexit").attr("register")(note);
}

WithGil::WithGil() : state_(guarded(PyGILState_Ensure)) {}

WithGil::~WithGil() {
  park_if_python_has_ended();
  PyGILState_Release(state_);
}

WithoutGil::~WithoutGil() {
  guarded([this] { PyEval_RestoreThread(state_); });
}

}  // namespace ferry::python
