// Taking and releasing the GIL, safely while Python shuts down.
//
// Before version 3.14, Python ends a daemon thread that wants the GIL during shutdown by unwinding its stack, which in
// C++ aborts the process. These classes put the thread to sleep for good instead, as later versions do.
#pragma once

#include <Python.h>

namespace ferry::python {

// Arranges to record which thread shuts Python down, since that thread must never sleep. Call this once, on import.
void watch_for_exit();

class WithGil {
 public:
  WithGil();
  ~WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  PyGILState_STATE state_;
};

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

}  // namespace ferry::python
