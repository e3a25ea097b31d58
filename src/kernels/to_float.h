#pragma once

#include <cstddef>

#include "tensorferry/encoding.h"

namespace ferry {

struct ToFloat {
  DType from = DType::kF32;  // An integer, f32 or f64.
  DType to = DType::kF32;    // f32 or f64.
  // If not null, values of the type `from`. They, and all between them, become NaN.
  const std::byte* lowest_nodata = nullptr;
  const std::byte* highest_nodata = nullptr;
  // Unless they are 1 and 0, `value * scale + offset` is taken in f64, and rounded to `to`.
  double scale = 1;
  double offset = 0;
};

// Both arrays are aligned as their elements.
void to_float(const ToFloat& how, const std::byte* in, size_t count, std::byte* out);

}  // namespace ferry
