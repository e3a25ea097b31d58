// Reads MXFP4 and NVFP4, whose codes are 4-bit E2M1 floats. Several libraries write them, each with its own part names.
#pragma once

#include "schemes/layer.h"

namespace ferry::schemes {

// Returns a Dequantization with no steps yet. The rows of `stored`, of any dtype, hold E2M1 codes, low nibble first.
Dequantization e2m1_codes(const TensorDataPtr& stored);
// MXFP4 has an E8M0 scale for every 32 values.
Decoded mxfp4(Layer& layer, const TensorDataPtr& codes, const Tensor& scales);
// NVFP4 has an E4M3 scale for every 16 values. `overall` is the global scale, or null. `operation` says whether the
// E4M3 scales are multiplied or divided by it.
Decoded nvfp4(Layer& layer, const TensorDataPtr& codes, const Tensor& scales, Operation operation,
              const Tensor* overall);

}  // namespace ferry::schemes
