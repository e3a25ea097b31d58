#include "scalar_searches.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace ferry::test {
namespace {

constexpr float kNegligible = 1e-15F;
constexpr float kIq4[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

float as_float(int number) { return static_cast<float>(number); }

std::vector<int> rounded(Values values, float multiplier, int lowest, int highest) {
  std::vector<int> levels;
  for (const float value : values) levels.push_back(std::clamp(ggml_round(multiplier * value), lowest, highest));
  return levels;
}

struct Sums {
  float product;
  float square;

  float scale() const { return square > 0 ? product / square : 0; }
  bool beats(const Sums& best) const { return square > 0 && product * product > best.scale() * best.product * square; }
};

Sums sums_of(Values values, Values weights, const std::vector<int>& levels) {
  return {sum_over(values.size(), [&](size_t i) { return weights[i] * values[i] * as_float(levels[i]); }),
          sum_over(values.size(), [&](size_t i) { return weights[i] * as_float(levels[i]) * as_float(levels[i]); })};
}

Fit symmetric(float scale, std::vector<int> levels, int half) {
  for (int& level : levels) level += half;
  return {scale, 0, levels};
}

// Moves one level at a time while the fit improves. If `lowest` is INT32_MIN, levels wrap to bytes, as in ggml.
Sums move_levels(Values values, Values weights, std::vector<int>& levels, int lowest, int highest) {
  const bool bytes = lowest == INT32_MIN;
  Sums sums = sums_of(values, weights, levels);
  for (int& level : levels) level = bytes ? level & 255 : level;
  for (size_t step = 0; step < 5 * values.size(); ++step) {
    const size_t i = step % values.size();
    const auto with = [&](Sums base, float sign, int level) {
      return Sums{base.product + sign * (weights[i] * values[i] * as_float(level)),
                  base.square + sign * (weights[i] * as_float(level) * as_float(level))};
    };
    const Sums rest = with(sums, -1, levels[i]);
    const int level = std::clamp(ggml_round(values[i] * rest.square / rest.product), lowest, highest);
    const Sums trial = with(rest, 1, level);
    if (rest.product > 0 && (bytes ? rest : trial).square > 0 && level != levels[i] &&
        trial.product * trial.product * sums.square > sums.product * sums.product * trial.square) {
      levels[i] = bytes ? level & 255 : level;
      sums = trial;
    }
  }
  return sums;
}

}  // namespace

int ggml_round(float value) { return (std::bit_cast<int>(value + 0x1.8p23F) & 0x7FFFFF) - 0x400000; }

float peak_of(Values values) {
  float peak = 0;
  for (const float value : values) peak = std::abs(value) > std::abs(peak) ? value : peak;
  return peak;
}

Fit fit_with_minimum(Values values, Values weights, int top, Candidates candidates) {
  const auto sum = [&](auto term) { return sum_over(values.size(), term); };
  const float highest = *std::max_element(values.begin(), values.end());
  Fit best{0, std::min(*std::min_element(values.begin(), values.end()), 0.0F), std::vector<int>(values.size())};
  if (highest == best.minimum) return best;

  const auto spread_over = [&](float steps) {
    const float multiplier = steps / (highest - best.minimum);
    Fit fit{1 / multiplier, best.minimum};
    for (const float value : values)
      fit.codes.push_back(std::clamp(ggml_round(multiplier * (value - best.minimum)), 0, top));
    return fit;
  };
  const auto error_of = [&](const Fit& fit) {
    return sum([&](size_t i) {
      const float miss = fit.scale * as_float(fit.codes[i]) + fit.minimum - values[i];
      return weights[i] * (candidates.absolute_error ? std::abs(miss) : miss * miss);
    });
  };

  best = spread_over(as_float(top));
  const float w = sum([&](size_t i) { return weights[i]; });
  const float wx = sum([&](size_t i) { return weights[i] * values[i]; });
  for (int step = 0; step < candidates.count; ++step) {
    Fit fit = spread_over(candidates.first + candidates.step * as_float(step) + as_float(top));
    const auto code = [&](size_t i) { return as_float(fit.codes[i]); };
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

Fit fit_symmetric(Values values, Values weights, int half) {
  const float peak = peak_of(values);
  if (std::abs(peak) < kNegligible) return {0, 0, std::vector<int>(values.size())};
  std::vector<int> best = rounded(values, as_float(-half) / peak, -half, half - 1);
  Sums best_sums = sums_of(values, weights, best);
  for (int tenths = -9; tenths <= 9; ++tenths) {
    const std::vector<int> levels =
        rounded(values, -(as_float(half) + 0.1F * as_float(tenths)) / peak, -half, half - 1);
    if (const Sums sums = sums_of(values, weights, levels); tenths != 0 && sums.beats(best_sums)) {
      best = levels;
      best_sums = sums;
    }
  }
  return symmetric(best_sums.scale(), best, half);
}

Fit fit_symmetric_by_moves(Values values, Values weights, int half) {
  const float peak = peak_of(values);
  if (std::abs(peak) < kNegligible) return {0, 0, std::vector<int>(values.size())};
  std::vector<int> levels = rounded(values, as_float(-half) / peak, -half, half - 1);
  const Sums sums = move_levels(values, weights, levels, -half, half - 1);
  return symmetric(sums.scale(), levels, half);
}

Fit fit_unsigned(Values values, Values weights, int top) {
  const float largest = *std::max_element(values.begin(), values.end());
  if (largest < kNegligible) return {0, 0, std::vector<int>(values.size())};
  const auto error_of = [&](float multiplier, int mask) {
    const std::vector<int> levels = rounded(values, multiplier, INT32_MIN, top);
    return sum_over(values.size(), [&](size_t i) {
      const float miss = values[i] - 1 / multiplier * as_float(levels[i] & mask);
      return weights[i] * miss * miss;
    });
  };
  float best = as_float(top) / largest;
  float least = error_of(best, 255);
  for (int tenths = -4; tenths <= 4; ++tenths) {
    const float multiplier = (0.1F * as_float(tenths) + as_float(top)) / largest;
    if (const float error = error_of(multiplier, -1); tenths != 0 && error < least) {
      best = multiplier;
      least = error;
    }
  }
  Fit fit{0, 0, rounded(values, best, INT32_MIN, top)};
  fit.scale = move_levels(values, weights, fit.codes, INT32_MIN, top).scale();
  return fit;
}

int nearest_iq4(float value) {
  int code = 15;
  while (code > 0 && value < (kIq4[code - 1] + kIq4[code]) / 2) --code;
  return code;
}

float fit_iq4(Values values, Values weights) {
  const float peak = peak_of(values);
  if (std::abs(peak) < kNegligible) return 0;
  const auto sums_under = [&](float multiplier) {
    const auto level = [&](size_t i) { return kIq4[nearest_iq4(multiplier * values[i])]; };
    return Sums{sum_over(values.size(), [&](size_t i) { return weights[i] * level(i) * values[i]; }),
                sum_over(values.size(), [&](size_t i) { return weights[i] * level(i) * level(i); })};
  };
  Sums best = sums_under(1 / (peak / 127));
  for (int end = -134; end <= -120; ++end) {
    if (const Sums sums = sums_under(as_float(end) / peak); sums.beats(best)) best = sums;
  }
  return best.scale();
}

}  // namespace ferry::test
