// How far one run of values, b, is from another, a.
#pragma once

#include "encodings/values.h"

namespace ferry {

// Two values differ if |a - b| > absolute + relative * |b|.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

struct Deviation {
  // Over the pairs in which both are finite. Where long double is wider than f64, no square overflows or vanishes.
  uint64_t finite = 0;
  uint64_t beyond = 0;  // The tolerance.
  long double squared_errors = 0;
  long double squared_a = 0;
  long double squared_b = 0;
  long double products = 0;
  double largest_error = 0;
  // The other pairs, but for those of two NaNs or two like infinities; and those of them in which a is finite.
  uint64_t unlike = 0;
  uint64_t lost = 0;

  void operator+=(const Deviation& other);

  double rmse(uint64_t count) const;
  // The root mean square of the errors, over that of a.
  double relative() const;
  double cosine() const;
};

// `count` values fill whole blocks of both encodings, which can be decoded. Any two dtypes are compared exactly.
Deviation compare(const Values& a, const Values& b, uint64_t count, const Tolerance& tolerance = {});

}  // namespace ferry
