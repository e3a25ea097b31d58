#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <span>
#include <vector>

#include "scalar_blocks.h"

namespace ferry::test {
namespace {

using Values = std::span<const float>;

// Stores the nearest f16, found by bisection, and returns its value.
float put_half(float value, uint8_t* out) {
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

int ggml_round(float value) { return (std::bit_cast<int>(value + 0x1.8p23F) & 0x7FFFFF) - 0x400000; }

void q8_0(const float* values, uint8_t* block) {
  float peak = 0;
  for (const float value : Values(values, 32)) peak = std::max(peak, std::abs(value));
  put_half(peak / 127, block);
  const float inverse = 1 / (peak / 127);
  for (int i = 0; i < 32 && std::isfinite(inverse); ++i)
    block[2 + i] = static_cast<uint8_t>(std::lround(values[i] * inverse));
}

struct Fit {
  float scale = 0;
  float minimum = 0;
  std::vector<int> codes;
};

Fit fit_with_minimum(Values values, Values weights, int top) {
  const auto sum = [&](auto term) {
    float total = 0;
    for (size_t i = 0; i < values.size(); ++i) total += term(i);
    return total;
  };
  const float highest = *std::max_element(values.begin(), values.end());
  Fit best{0, std::min(*std::min_element(values.begin(), values.end()), 0.0F), std::vector<int>(values.size())};
  if (highest == best.minimum) return best;

  const auto spread_over = [&](float steps) {
    const float multiplier = steps / (highest - best.minimum);
    Fit fit{1 / multiplier, best.minimum, {}};
    for (const float value : values)
      fit.codes.push_back(std::clamp(ggml_round(multiplier * (value - best.minimum)), 0, top));
    return fit;
  };
  const auto error_of = [&](const Fit& fit) {
    return sum([&](size_t i) {
      const float miss = fit.scale * static_cast<float>(fit.codes[i]) + fit.minimum - values[i];
      return weights[i] * (miss * miss);
    });
  };

  best = spread_over(static_cast<float>(top));
  const float w = sum([&](size_t i) { return weights[i]; });
  const float wx = sum([&](size_t i) { return weights[i] * values[i]; });
  for (int step = 0; step <= 20; ++step) {
    Fit fit = spread_over(-1 + 0.1F * static_cast<float>(step) + static_cast<float>(top));
    const auto code = [&](size_t i) { return static_cast<float>(fit.codes[i]); };
    const float wc = sum([&](size_t i) { return weights[i] * code(i); });
    const float wcc = sum([&](size_t i) { return weights[i] * code(i) * code(i); });
    const float wcx = sum([&](size_t i) { return weights[i] * code(i) * values[i]; });
    const float determinant = w * wcc - wc * wc;
    fit.scale = (w * wcx - wx * wc) / determinant;
    fit.minimum = (wcc * wx - wc * wcx) / determinant;
    if (fit.minimum > 0) fit = {wcx / wcc, 0, fit.codes};
    if (determinant > 0 && error_of(fit) < error_of(best)) best = fit;
  }
  return best;
}

// Writes a unit, and six bits for each of eight numbers; returns the numbers as they will be decoded.
std::array<float, 8> put_six_bits(std::array<float, 8> numbers, uint8_t* unit, uint8_t* first_four, uint8_t* nibbles,
                                  int shift) {
  const float largest = std::max(0.0F, *std::max_element(numbers.begin(), numbers.end()));
  const float stored_unit = put_half(largest / 63, unit);
  for (size_t i = 0; i < 8; ++i) {
    const int multiple = std::min(ggml_round((largest > 0 ? 63 / largest : 0) * numbers[i]) & 255, 63);
    first_four[i % 4] |= static_cast<uint8_t>(i < 4 ? multiple : multiple / 16 * 64);
    if (i >= 4) nibbles[i % 4] |= static_cast<uint8_t>(multiple % 16 << shift);
    numbers[i] = stored_unit * static_cast<float>(multiple);
  }
  return numbers;
}

void q4_k(const float* values, uint8_t* block) {
  std::array<Fit, 8> fits;
  std::array<float, 8> scales = {};
  std::array<float, 8> minimums = {};
  for (size_t group = 0; group < 8; ++group) {
    const Values own(values + 32 * group, 32);
    float squares = 0;
    for (const float value : own) squares += value * value;
    std::vector<float> weights;
    for (const float value : own) weights.push_back(std::sqrt(squares / 32) + std::abs(value));
    fits[group] = fit_with_minimum(own, weights, 15);
    scales[group] = fits[group].scale;
    minimums[group] = -fits[group].minimum;
  }
  scales = put_six_bits(scales, block, block + 4, block + 12, 0);
  minimums = put_six_bits(minimums, block + 2, block + 8, block + 12, 4);
  for (size_t i = 0; i < 256; ++i) {
    const size_t group = i / 32;
    const int code = scales[group] == 0 ? fits[group].codes[i % 32]
                                        : std::clamp(ggml_round((values[i] + minimums[group]) / scales[group]), 0, 15);
    block[16 + i / 64 * 32 + i % 32] |= static_cast<uint8_t>(code << (group % 2 * 4));
  }
}

}  // namespace

void scalar_encode(std::string_view encoding, const float* values, uint8_t* block) {
  static const std::map<std::string_view, void (*)(const float*, uint8_t*)> encoders = {{"q8_0", q8_0}, {"q4_k", q4_k}};
  encoders.at(encoding)(values, block);
}

}  // namespace ferry::test
