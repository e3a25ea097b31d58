// Casts for the types that f32 cannot hold: integers, bools and f64. Arrays must be aligned for their types.
#pragma once

#include "encodings/spec.h"

namespace ferry {

// Returns whether `dtype` is a bool, an integer, f32 or f64.
bool is_arithmetic(DType dtype);

// Casts between arithmetic dtypes, rounding to nearest even. A value that an integer type cannot hold is a fault.
Outcome cast_arithmetic(DType from, const std::byte* in, size_t count, DType to, std::byte* out);

// Casts to f32, and sets the last bit of any inexact result ("round to odd"). Rounding that result to a narrower float
// equals rounding the original value once, whereas going through the nearest f32 would round twice.
void round_to_odd_f32(DType from, const std::byte* in, size_t count, float* out);

}  // namespace ferry
