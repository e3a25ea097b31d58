// Operations on a tensor's values that do not depend on how they are stored.
#pragma once

#include "tensorferry/tensor.h"

namespace ferry {

// Returns a lazy cast to a floating dtype. Reading it throws Error if a value is too large for that dtype.
Tensor cast(const Tensor& tensor, DType dtype);

// Whether a cast to the floating `dtype` keeps the bits that each value has as f32. It stops at the first that changes.
bool is_exact_as(const Tensor& tensor, DType dtype);

// Whether both tensors have the same shape, and the same bits once converted to f32. It stops at the first difference.
bool same_values(const Tensor& a, const Tensor& b);

}  // namespace ferry
