// What a dtype means when it is given for all tensors of a file, as in `convert` and `load`.
#pragma once

#include "base/fail.h"
#include "encodings/plain.h"
#include "encodings/transcode.h"

namespace ferry {

// Throws std::invalid_argument unless the dtype is complex, or is a floating type that can be written.
inline void check_whole_file_dtype(Encoding dtype) {
  if (is_complex(dtype) || (is_floating(dtype) && can_transcode(DType::kF32, dtype))) return;
  fail<std::invalid_argument>("for a whole file, --dtype takes f64, f32, f16, bf16, an f8 type, c64 or c128, not {}",
                              dtype.name());
}

// A floating dtype casts floating and quantized tensors, and a complex dtype casts complex tensors.
inline bool whole_file_dtype_applies(DType dtype, Encoding stored) {
  return is_floating(dtype) ? is_floating(stored) : is_complex(stored);
}

}  // namespace ferry
