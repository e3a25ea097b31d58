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

// Returns the first value of the largest magnitude, with its sign.
float peak_of(Values values);

struct Candidates {
  float first;
  float step;
  int count;
  bool absolute_error = false;
};

// Fits value = scale * code + minimum, as ggml's make_qkx2_quants and make_qkx3_quants do.
Fit fit_with_minimum(Values values, Values weights, int top, Candidates candidates);
// These fit value = scale * (code - half), as ggml's make_qx_quants and make_q3_quants do.
Fit fit_symmetric(Values values, Values weights, int half);
Fit fit_symmetric_by_moves(Values values, Values weights, int half);
// Fits value = scale * code, as ggml's make_qp_quants does.
Fit fit_unsigned(Values values, Values weights, int top);

// Returns the scale for value = scale * level, with IQ4's levels, as ggml's quantize_row_iq4_nl_impl finds it.
float fit_iq4(Values values, Values weights);
int nearest_iq4(float value);

}  // namespace ferry::test
