#pragma once

#include <memory>
#include <vector>

#include "devices/cuda/context.h"
#include "tensor/data.h"

namespace ferry::cuda {

// Returns tensor data that copies elements from GPU memory to the host, a piece at a time. The copies run on the legacy
// default stream, after the event `ready` if there is one. Strides are as for `memory_data`.
TensorDataPtr device_data(ContextPtr context, Shape shape, DType dtype, const std::byte* first,
                          const std::vector<int64_t>& strides, std::shared_ptr<const void> owner, Event ready = {});

}  // namespace ferry::cuda
