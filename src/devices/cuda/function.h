#pragma once

#include "base/system.h"

namespace ferry::cuda {

// A call returns this status, the driver's CUDA_ERROR_NOT_FOUND, if the library lacks the function.
inline constexpr int kNotFound = 500;

// A C function of an NVIDIA library, looked up at run time. A call returns a status, which is 0 for success.
template <class... Args>
class Function {
 public:
  Function(const SharedLibrary& library, const char* name)
      : name_(name), address_(reinterpret_cast<int (*)(Args...)>(library.find(name))) {}

  const char* name() const { return name_; }
  int operator()(Args... args) const { return address_ != nullptr ? address_(args...) : kNotFound; }

 private:
  const char* name_;
  int (*address_)(Args...);
};

}  // namespace ferry::cuda
