// Decides which quantized tensors the GPU decodes.
#pragma once

#include <optional>
#include <string>

#include "devices/cuda/gpu.h"
#include "devices/cuda/threads.h"

namespace ferry::cuda {

// Returns the BlockType by which the GPU's kernel knows an encoding, or nothing if the kernel cannot decode it.
std::optional<BlockType> block_type_of(Encoding encoding);

// Returns why the CPU must decode `from` into `to`, or "" if the GPU can. The first call for each pair of types tests
// the kernel on a sample, and warns if the result differs from the CPU's.
std::string why_not_decode(const std::shared_ptr<Gpu>& gpu, Encoding from, Encoding to,
                           const WarningHandler& on_warning);

}  // namespace ferry::cuda
