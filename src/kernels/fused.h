// A fused multiply-add that is the same on every system. MinGW's std::fma rounds more than once.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace ferry {

// Returns a * b + c, rounded once. The product is exact as a double. An inexact sum is rounded to the neighbouring
// double whose last bit is odd, which then rounds to the same float as the exact sum does (Boldo and Melquiond).
inline float fused_multiply_add(float a, float b, float c) {
  const double product = double{a} * double{b};
  const double sum = product + double{c};
  const double from_c = sum - product;
  const double error = (product - (sum - from_c)) + (double{c} - from_c);  // This is Knuth's two-sum.
  const auto bits = std::bit_cast<uint64_t>(sum);
  if (!std::isfinite(sum) || error == 0 || bits % 2 == 1) return static_cast<float>(sum);
  return static_cast<float>(std::bit_cast<double>((error > 0) == (sum > 0) ? bits + 1 : bits - 1));
}

}  // namespace ferry
