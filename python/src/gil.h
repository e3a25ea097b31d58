// Taking and releasing the GIL, safely while Python shuts down.
//
// Before 3.14, Python ends a daemon thread that wants the GIL at that time by unwinding its stack, which in C++ aborts
// the process. These park the thread instead, as later versions do.
#pragma once

#include <Python.h>

namespace ferry::python {

// Call it once, on import.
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
