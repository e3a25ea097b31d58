// Which quantized tensors the GPU decodes.
#pragma once

#include <optional>
#include <string>

#include "devices/cuda/gpu.h"
#include "devices/cuda/threads.h"

namespace ferry::cuda {

// Empty if there is no kernel for it.
std::optional<BlockType> block_type_of(Encoding encoding);

// Empty if the GPU is to decode it. The first time for each pair of types, it decodes a sample, and warns if the result
// is not the CPU's.
std::string why_not_decode(const std::shared_ptr<Gpu>& gpu, Encoding from, Encoding to,
                           const WarningHandler& on_warning);

}  // namespace ferry::cuda
