// Compares two arrays of floats, a and b, by summing their squared errors, squares and products in f64.
#pragma once

#include <cstddef>

namespace ferry {

// On every SIMD target, the pair (a[i], b[i]) goes to partial sum i % kDifferenceLanes, and the partial sums are added
// in order. So the results do not depend on the CPU.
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

// `count` must be a multiple of kDifferenceLanes. If any value is not finite, `squared_a` or `squared_b` is not finite
// either, and the other results mean nothing.
Differences sum_differences(const float* a, const float* b, size_t count, double absolute, double relative);

}  // namespace ferry
