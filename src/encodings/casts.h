// Casts for the types that f32 cannot hold: integers, bools and f64. Arrays are aligned as their elements.
#pragma once

#include "encodings/spec.h"

namespace ferry {

// Whether `dtype` is a bool, an integer, f32 or f64.
bool is_arithmetic(DType dtype);

// Between two arithmetic dtypes. Rounds to nearest even; a value that an integer cannot hold is a fault.
Outcome cast_arithmetic(DType from, const std::byte* in, size_t count, DType to, std::byte* out);

// To f32, setting the last bit of any inexact result ("round to odd"). Rounding that to a narrower float gives the
// same as rounding the original, where going by the nearest f32 would round twice.
void round_to_odd_f32(DType from, const std::byte* in, size_t count, float* out);

}  // namespace ferry
