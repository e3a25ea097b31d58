#pragma once

#include <memory>
#include <vector>

#include "devices/cuda/context.h"
#include "tensor/data.h"

namespace ferry::cuda {

// Elements in a GPU's memory, which are copied to the host a piece at a time, on the legacy default stream and after
// `ready`, if there is one. Strides are as for `memory_data`.
TensorDataPtr device_data(ContextPtr context, Shape shape, DType dtype, const std::byte* first,
                          const std::vector<int64_t>& strides, std::shared_ptr<const void> owner, Event ready = {});

}  // namespace ferry::cuda
