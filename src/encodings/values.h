// Decodes and inspects stored values of any encoding.
#pragma once

#include "encodings/spec.h"

namespace ferry {

// This many values go through a buffer at a time. It is a multiple of every encoding's block.
inline constexpr size_t kValueStep = 2048;

// Stored values: whole blocks of `encoding`, and a scale by which the decoded values are multiplied. For a plain dtype,
// `bytes` must be aligned for its scalar type.
struct Values {
  Encoding encoding;
  const std::byte* bytes;
  float scale = 1;

  Values from(uint64_t first) const { return {encoding, bytes + encoding.nbytes(first), scale}; }
  // Decodes the first `count` values, at most kValueStep, into the dtype `as`.
  void decode(size_t count, DType as, void* out) const;
};

// Returns whether f32 holds every value of the encoding exactly.
bool fits_f32(Encoding encoding);

// Returns whichever of c128, i64, u64 and f64 holds every value of the encoding.
DType widest_dtype(Encoding encoding);

// Returns the largest magnitude as an f32, which is not finite if any value is not.
float peak_of(Encoding encoding, const std::byte* in, uint64_t count);

// Returns whether all values are finite. Also returns true for an encoding that cannot be decoded to f32.
bool all_finite(Encoding encoding, const std::byte* in, uint64_t count);

}  // namespace ferry
