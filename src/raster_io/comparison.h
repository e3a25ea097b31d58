// Checks pixels that the GPU has decoded against the CPU's.
#pragma once

#include <vector>

#include "devices/cuda/transfer.h"
#include "raster_io/patches.h"

namespace ferry {

enum class Comparison : uint8_t {
  kEqual,
  kDifferent,
  kUniform,  // The pixels are equal, but each band has a single value, which proves little.
};

// Decodes a few of the most detailed chunks on the CPU, and compares them with the GPU's result. Stops at the first
// chunk that does not give kUniform. `row_stride` is the result's width in pixels.
Comparison compare_some(const cuda::Transfer& transfer, std::vector<const PatchPlan::Chunk*> chunks,
                        uint64_t row_stride);

}  // namespace ferry
