// Checking pixels that the GPU has decoded against the CPU's.
#pragma once

#include <vector>

#include "devices/cuda/transfer.h"
#include "raster_io/patches.h"

namespace ferry {

enum class Comparison : uint8_t {
  kEqual,
  kDifferent,
  kUniform,  // Equal, but of one value in each band, which proves little.
};

// Compares the chunks that hold the most detail, until one is not uniform. `row_stride` is the result's, in pixels.
Comparison compare_some(const cuda::Transfer& transfer, std::vector<const PatchPlan::Chunk*> chunks,
                        uint64_t row_stride);

}  // namespace ferry
