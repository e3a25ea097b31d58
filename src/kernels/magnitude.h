// Arithmetic on runs of f32 values: measuring, scaling and comparing them, and adding a low-rank product to them.
#pragma once

#include <cstddef>

namespace ferry {

// Returns the largest magnitude, or 0 for no values. Bits are compared, so a NaN counts as larger than infinity.
float largest_magnitude(const float* values, size_t count);

// Raises `peaks[i]` to the largest magnitude in the i-th run of `group` values. The last run may be shorter.
void raise_peaks(const float* values, size_t count, size_t group, float* peaks);

// Counts the values that are not zero and have a magnitude below `bound`.
size_t count_below(const float* values, size_t count, float bound);

void multiply(float* values, size_t count, float factor);

// Multiplies finite values by `factor`, and clamps the products to [-limit, limit].
void multiply_within(float* values, size_t count, float factor, float limit);

// On every SIMD target, pair i goes to partial sum i % kDifferenceLanes, and the partial sums are added in order.
inline constexpr size_t kDifferenceLanes = 8;

struct Differences {
  double squared_errors = 0;
  double squared_a = 0;
  double squared_b = 0;
  double products = 0;
  double largest_error = 0;
  size_t beyond = 0;  // Counts the pairs with |a - b| > absolute + relative * |b|.

  bool operator==(const Differences&) const = default;
};

// Computes, in f64, the sums by which two runs are compared. `count` must be a multiple of kDifferenceLanes. If any
// value is not finite, `squared_a` or `squared_b` is not finite either, and the other results mean nothing.
Differences sum_differences(const float* a, const float* b, size_t count, double absolute, double relative);

struct LowRank {
  const float* left;   // [rows, rank]
  const float* right;  // [rank, columns]
  size_t rows;
  size_t rank;
  size_t columns;
  float scale;
};

// Adds (left x right) * scale to `values`, which is [rows, columns]. Each sum runs in order, from 0 and with no fused
// multiply-add, so every CPU gives the same bits.
void add_low_rank(const LowRank& product, float* values);

}  // namespace ferry
