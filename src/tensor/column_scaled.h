// A matrix whose columns are each multiplied or divided by a factor.
#pragma once

#include "kernels/dequantize.h"
#include "tensor/data.h"

namespace ferry {

// Combines column i of `matrix` with `factors[i]`, in f32. Both have floating elements, and the caller checks the
// shapes.
TensorDataPtr column_scaled_view(const TensorDataPtr& matrix, Operation operation, const TensorDataPtr& factors);

}  // namespace ferry
