// Measures how far a run of values, b, is from another run, a.
#pragma once

#include "base/wide_double.h"
#include "encodings/values.h"

namespace ferry {

// Two values differ if |a - b| > absolute + relative * |b|.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

struct Deviation {
  // The members from `finite` to `largest_error` cover only the pairs in which both values are finite. The sums are
  // wide because squares of f64 values can overflow an f64.
  uint64_t finite = 0;
  uint64_t beyond = 0;  // Counts the pairs that differ by more than the tolerance.
  WideDouble squared_errors = 0;
  WideDouble squared_a = 0;
  WideDouble squared_b = 0;
  WideDouble products = 0;
  double largest_error = 0;
  uint64_t unlike = 0;  // Counts the pairs with a non-finite value, except two NaNs or two equal infinities.
  uint64_t lost = 0;    // Counts the pairs in which a is finite and b is not.

  void operator+=(const Deviation& other);

  double rmse(uint64_t count) const;
  // Returns the root mean square of the errors, divided by the root mean square of a.
  double relative() const;
  double cosine() const;
};

// Both encodings must be decodable, and `count` must fill whole blocks of both. Any two dtypes are compared exactly.
Deviation compare(const Values& a, const Values& b, uint64_t count, const Tolerance& tolerance = {});

}  // namespace ferry
