// Sums over two runs of floats, in f64.
#pragma once

#include <cstddef>

namespace ferry {

// Pair i goes to the sum number i % kDifferenceLanes, and those are then added in order, on every target.
inline constexpr size_t kDifferenceLanes = 8;

struct Differences {
  double squared_errors = 0;
  double squared_a = 0;
  double squared_b = 0;
  double products = 0;
  double largest_error = 0;
  size_t beyond = 0;  // The pairs with |a - b| > absolute + relative * |b|.

  bool operator==(const Differences&) const = default;
};

// `count` is a multiple of kDifferenceLanes. If a value is not finite, nor is `squared_a` or `squared_b`, and the rest
// means nothing.
Differences sum_differences(const float* a, const float* b, size_t count, double absolute, double relative);

}  // namespace ferry
