#pragma once

#include <string>

#include "devices/cuda/context.h"
#include "tensorferry/array.h"

namespace ferry {

// How an array came to a GPU.
struct Array::GpuState {
  cuda::ContextPtr context;
  cuda::Event ready = {};  // Null if it was whole when the call returned.
  Decoder decoder = Decoder::kCpu;
  std::string fallback_reason = {};
};

}  // namespace ferry
