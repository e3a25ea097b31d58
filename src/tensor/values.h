// A tensor's values as a whole, however they are stored.
#pragma once

#include "tensorferry/tensor.h"

namespace ferry {

// In another float type. Reading one that is too large for it throws Error.
Tensor cast(const Tensor& tensor, DType dtype);

// Whether the values are the same to the bit as f32. It stops at the first piece that differs.
bool same_values(const Tensor& a, const Tensor& b);

}  // namespace ferry
