// MXFP4 and NVFP4, which several libraries write under names of their own.
#pragma once

#include "schemes/layer.h"

namespace ferry::schemes {

// Nibbles that are E2M1, the low one first, in rows of any dtype, with the shape that they make.
Dequantization e2m1_codes(const TensorDataPtr& stored);
// MXFP4 has an exponent for 32 values, and NVFP4 an E4M3 for 16. `overall` is its scale for those, if it has one.
Decoded mxfp4(Layer& layer, const TensorDataPtr& codes, const Tensor& scales);
Decoded nvfp4(Layer& layer, const TensorDataPtr& codes, const Tensor& scales, Operation operation,
              const Tensor* overall);

}  // namespace ferry::schemes
