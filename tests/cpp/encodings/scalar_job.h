// What the scalar encoders share.
#pragma once

#include <cmath>
#include <vector>

#include "scalar_blocks.h"
#include "scalar_searches.h"

namespace ferry::test {

using Floats = std::vector<float>;

inline float mean_square(Values values) {
  return sum_over(values.size(), [&](size_t i) { return values[i] * values[i]; }) / static_cast<float>(values.size());
}

// One block to encode.
struct Job {
  Values values;
  Values importance;  // This is empty without an importance matrix.
  float row_mean_square;
  uint8_t* out;

  Floats weights(float spread) const {
    Floats result;
    for (size_t i = 0; i < values.size(); ++i) {
      const float square = values[i] * values[i];
      result.push_back(importance.empty() ? square : importance[i] * std::sqrt(spread + square));
    }
    return result;
  }

  float twice_mean_square() const {
    return sum_over(values.size(), [&](size_t i) { return values[i] * values[i]; }) /
           static_cast<float>(values.size() >> 1);
  }

  // Sets `width` bits of byte `offset`, from bit `shift`.
  void put(size_t offset, size_t shift, int width, int bits) const {
    out[offset] |= static_cast<uint8_t>((bits & ((1 << width) - 1)) << shift);
  }
  void put_pair(size_t offset, size_t i, int bits) const {
    put(offset + i / 128 * 32 + i % 32, i % 128 / 32 * 2, 2, bits);
  }
};

// Stores the nearest f16, found by bisection, and returns its value.
inline float put_half(float value, uint8_t* out) {
  uint32_t code = 0;
  for (uint32_t bit = 0x4000; bit != 0; bit >>= 1) {
    if ((code | bit) < 0x7C00 && scalar_half(code | bit) <= std::abs(value)) code |= bit;
  }
  const double past_middle = std::abs(double{value}) - (double{scalar_half(code)} + double{scalar_half(code + 1)}) / 2;
  if (past_middle > 0 || (past_middle == 0 && code % 2 == 1)) ++code;
  if (std::signbit(value)) code |= 0x8000;
  out[0] = static_cast<uint8_t>(code);
  out[1] = static_cast<uint8_t>(code >> 8);
  return scalar_half(code);
}

// These are defined in scalar_grids.cc.
void iq1_s(const Job& job);
void iq1_m(const Job& job);
void iq2_xxs(const Job& job);
void iq2_xs(const Job& job);
void iq2_s(const Job& job);
void iq3_xxs(const Job& job);
void iq3_s(const Job& job);

}  // namespace ferry::test
