#pragma once

#include <cstddef>

#include "tensorferry/encoding.h"

namespace ferry {

struct ToFloat {
  DType from = DType::kF32;  // An integer, f32 or f64.
  DType to = DType::kF32;    // f32 or f64.
  // If not null, these point to two values of the type `from`. Every value in that closed range becomes NaN.
  const std::byte* lowest_nodata = nullptr;
  const std::byte* highest_nodata = nullptr;
  // Unless these are 1 and 0, `value * scale + offset` is computed in f64 and rounded to `to`.
  double scale = 1;
  double offset = 0;
};

// Converts `count` values as `how` says. Both arrays must be aligned for their element types.
void to_float(const ToFloat& how, const std::byte* in, size_t count, std::byte* out);

}  // namespace ferry
