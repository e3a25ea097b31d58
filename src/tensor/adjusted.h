// Views whose values are a simple function of the stored ones.
#pragma once

#include "tensor/data.h"

namespace ferry {

// Negated, conjugated, both or neither. `base` has a plain dtype.
TensorDataPtr sign_flipped(const TensorDataPtr& base, bool negate, bool conjugate);

// (code - zero point) * scale, as f32. `codes` are integers. There is one scale and one zero point for each index along
// `axis`, or one of each for all.
TensorDataPtr affine_view(const TensorDataPtr& codes, const Tensor& scales, const Tensor& zero_points, size_t axis);

}  // namespace ferry
