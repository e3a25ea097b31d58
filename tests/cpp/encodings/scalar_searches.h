// Plain scalar versions of the searches for a group's scale.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ferry::test {

using Values = std::span<const float>;

struct Fit {
  float scale = 0;
  float minimum = 0;
  std::vector<int> codes = {};
};

template <class Term>
float sum_over(size_t count, Term term) {
  float total = 0;
  for (size_t i = 0; i < count; ++i) total += term(i);
  return total;
}

int ggml_round(float value);

// The first value of the largest magnitude.
float peak_of(Values values);

struct Candidates {
  float first;
  float step;
  int count;
  bool absolute_error = false;
};

// value = scale * code + minimum
Fit fit_with_minimum(Values values, Values weights, int top, Candidates candidates);
// value = scale * (code - half)
Fit fit_centred(Values values, Values weights, int half);
Fit fit_centred_by_moves(Values values, Values weights, int half);
// value = scale * code
Fit fit_unsigned(Values values, Values weights, int top);

// value = scale * IQ4's level of the code
float fit_iq4(Values values, Values weights);
int nearest_iq4(float value);

}  // namespace ferry::test
