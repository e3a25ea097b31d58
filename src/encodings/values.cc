#include "encodings/values.h"

#include <algorithm>
#include <cmath>

#include "encodings/transcode.h"
#include "kernels/magnitude.h"

namespace ferry {

void Values::decode(size_t count, DType as, void* out) const {
  if (scale == 1) {
    transcode(encoding, bytes, count, as, static_cast<std::byte*>(out));
    return;
  }
  alignas(64) float products[kValueStep];
  encoding.spec().decode(bytes, count, products);
  multiply(products, count, scale);
  transcode(DType::kF32, reinterpret_cast<const std::byte*>(products), count, as, static_cast<std::byte*>(out));
}

bool fits_f32(Encoding encoding) {
  return is_floating(encoding) ? encoding != DType::kF64 : encoding.block_bytes() <= 2;
}

DType widest_dtype(Encoding encoding) {
  if (is_complex(encoding)) return DType::kC128;
  if (is_floating(encoding)) return DType::kF64;
  return encoding == DType::kU64 ? DType::kU64 : DType::kI64;
}

float peak_of(Encoding encoding, const std::byte* in, uint64_t count) {
  if (encoding == DType::kF32) return largest_magnitude(reinterpret_cast<const float*>(in), count);
  float peak = 0;
  for (uint64_t first = 0; first < count && std::isfinite(peak); first += kValueStep) {
    const size_t size = std::min<uint64_t>(kValueStep, count - first);
    alignas(64) float values[kValueStep];
    transcode(encoding, in + encoding.nbytes(first), size, DType::kF32, reinterpret_cast<std::byte*>(values));
    peak = std::max(largest_magnitude(values, size), peak);
  }
  return peak;
}

bool all_finite(Encoding encoding, const std::byte* in, uint64_t count) {
  return !can_transcode(encoding, DType::kF32) || std::isfinite(peak_of(encoding, in, count));
}

}  // namespace ferry
