// Looking at stored values, in any encoding.
#pragma once

#include "encodings/spec.h"

namespace ferry {

// How many values go through a buffer at a time. It is a multiple of every block.
inline constexpr size_t kValueStep = 2048;

// Whole blocks, aligned as their scalars, and what their values are multiplied by.
struct Values {
  Encoding encoding;
  const std::byte* bytes;
  float scale = 1;

  Values from(uint64_t first) const { return {encoding, bytes + encoding.nbytes(first), scale}; }
  // At most kValueStep of them.
  void decode(size_t count, DType as, void* out) const;
};

// Whether f32 holds its every value.
bool fits_f32(Encoding encoding);

// c128, i64, u64 or f64, whichever holds its every value.
DType widest_dtype(Encoding encoding);

// The largest magnitude, as an f32. It is not finite if a value is not.
float peak_of(Encoding encoding, const std::byte* in, uint64_t count);

// True too for an encoding that cannot be decoded to f32.
bool all_finite(Encoding encoding, const std::byte* in, uint64_t count);

}  // namespace ferry
