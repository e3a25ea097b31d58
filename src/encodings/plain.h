#pragma once

#include <span>

#include "encodings/spec.h"

namespace ferry {

// Returns the plain dtypes' specs, indexed by DType.
std::span<const EncodingSpec> plain_encodings();

// Returns the nearest wider dtypes that hold every value of `dtype` exactly, best first.
std::span<const DType> exact_widenings(DType dtype);

}  // namespace ferry
