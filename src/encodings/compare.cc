#include "encodings/compare.h"

#include <algorithm>
#include <cmath>

#include "encodings/transcode.h"
#include "kernels/magnitude.h"

namespace ferry {
namespace {

constexpr size_t kStep = 1024;  // A multiple of every block.

Deviation compare_numbers(const double* originals, const double* converted, size_t count) {
  Deviation sums[4];  // Several hide the latency of the additions.
  for (size_t first = 0; first < count; first += std::size(sums)) {
    for (size_t k = 0; k < std::size(sums); ++k) {
      if (first + k >= count || !std::isfinite(originals[first + k])) continue;
      const double error = std::abs(converted[first + k] - originals[first + k]);
      sums[k].squared_errors += error * error;
      sums[k].squared_values += originals[first + k] * originals[first + k];
      sums[k].largest_error = std::max(sums[k].largest_error, error);
    }
  }
  for (size_t k = 1; k < std::size(sums); ++k) sums[0] += sums[k];
  return sums[0];
}

}  // namespace

void Deviation::operator+=(const Deviation& other) {
  squared_errors += other.squared_errors;
  squared_values += other.squared_values;
  largest_error = std::max(largest_error, other.largest_error);
}

Deviation compare(Encoding from, const std::byte* originals, uint64_t count, Encoding to, const std::byte* converted,
                  float scale) {
  const bool complex = is_complex(from);
  const DType wide = complex ? DType::kC128 : DType::kF64;
  Deviation total;
  for (uint64_t first = 0; first < count; first += kStep) {
    const size_t size = std::min<uint64_t>(kStep, count - first);
    double before[2 * kStep];
    double after[2 * kStep];
    transcode(from, originals + from.nbytes(first), size, wide, reinterpret_cast<std::byte*>(before));
    transcode(to, converted + to.nbytes(first), size, wide, reinterpret_cast<std::byte*>(after));
    for (size_t i = 0; scale != 1 && i < size; ++i) after[i] = static_cast<float>(after[i]) * scale;
    total += compare_numbers(before, after, complex ? 2 * size : size);
  }
  return total;
}

float peak_of(Encoding encoding, const std::byte* in, uint64_t count) {
  if (encoding == DType::kF32) return largest_magnitude(reinterpret_cast<const float*>(in), count);
  float peak = 0;
  for (uint64_t first = 0; first < count && std::isfinite(peak); first += kStep) {
    const size_t size = std::min<uint64_t>(kStep, count - first);
    alignas(64) float values[kStep];
    transcode(encoding, in + encoding.nbytes(first), size, DType::kF32, reinterpret_cast<std::byte*>(values));
    peak = std::max(largest_magnitude(values, size), peak);
  }
  return peak;
}

bool all_finite(Encoding encoding, const std::byte* in, uint64_t count) {
  return !can_transcode(encoding, DType::kF32) || std::isfinite(peak_of(encoding, in, count));
}

}  // namespace ferry
