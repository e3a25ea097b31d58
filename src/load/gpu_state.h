#pragma once

#include <string>

#include "devices/cuda/context.h"
#include "tensorferry/array.h"

namespace ferry {

// What an array on a GPU knows besides its memory: when its values are ready, and what decoded them.
struct Array::GpuState {
  cuda::ContextPtr context;
  cuda::Event ready = {};  // Null if the values were complete when the read returned.
  Decoder decoder = Decoder::kCpu;
  std::string fallback_reason = {};
};

}  // namespace ferry
