#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "scalar_blocks.h"
#include "scalar_job.h"
#include "scalar_searches.h"

namespace ferry::test {
namespace {

// Returns `code(value, 1 / scale)` for each value. If the inverse overflows, every code is 0.
template <class Code>
std::vector<int> codes_under(float scale, Values values, Code code) {
  const float inverse = scale == 0 ? 0 : 1 / scale;
  std::vector<int> codes;
  for (const float value : values) codes.push_back(std::isfinite(inverse) ? static_cast<int>(code(value, inverse)) : 0);
  return codes;
}

void q1_0(const Job& job) {
  put_half(sum_over(128, [&](size_t i) { return std::abs(job.values[i]); }) / 128, job.out);
  for (size_t i = 0; i < 128; ++i) job.put(2 + i / 8, i % 8, 1, job.values[i] >= 0 ? 1 : 0);
}

void four_or_five_bits(const Job& job, int bits, bool has_offset) {
  const int top = (1 << bits) - 1;
  const int half = 1 << (bits - 1);
  const Floats weights = job.weights(job.row_mean_square);
  Fit fit;
  if (!job.importance.empty()) {
    fit = has_offset ? fit_with_minimum(job.values, weights, top, {-0.9F, 0.05F, 37})
                     : fit_symmetric(job.values, weights, half);
  } else if (has_offset) {
    fit.minimum = *std::min_element(job.values.begin(), job.values.end());
    fit.scale = (*std::max_element(job.values.begin(), job.values.end()) - fit.minimum) / static_cast<float>(top);
    fit.codes = codes_under(fit.scale, job.values,
                            [&](float value, float inverse) { return (value - fit.minimum) * inverse + 0.5F; });
  } else {
    fit.scale = peak_of(job.values) / static_cast<float>(-half);
    fit.codes = codes_under(fit.scale, job.values, [&](float value, float inverse) {
      return value * inverse + (static_cast<float>(half) + 0.5F);
    });
  }

  put_half(fit.scale, job.out);
  if (has_offset) put_half(fit.minimum, job.out + 2);
  const size_t start = has_offset ? 4 : 2;
  for (size_t i = 0; i < 32; ++i) {
    const int code = std::min(fit.codes[i], top);
    job.put(start + (bits == 5 ? 4 : 0) + i % 16, i / 16 * 4, 4, code);
    if (bits == 5) job.put(start + i / 8, i % 8, 1, code >> 4);
  }
}

std::vector<int> round_to_peak(const Job& job, float top, size_t scale_offset) {
  const float scale = std::abs(peak_of(job.values)) / top;
  put_half(scale, job.out + scale_offset);
  return codes_under(scale, job.values, [](float value, float inverse) { return std::round(value * inverse); });
}

void q8_0(const Job& job) {
  const std::vector<int> codes = round_to_peak(job, 127, 0);
  for (size_t i = 0; i < 32; ++i) job.put(2 + i, 0, 8, codes[i]);
}

void tq2_0(const Job& job) {
  const std::vector<int> codes = round_to_peak(job, 1, 64);
  for (size_t i = 0; i < 256; ++i) job.put_pair(0, i, codes[i] + 1);
}

void tq1_0(const Job& job) {
  const std::vector<int> codes = round_to_peak(job, 1, 52);
  for (size_t byte = 0; byte < 52; ++byte) {
    const size_t first = byte < 32 ? byte : byte < 48 ? 128 + byte : 192 + byte;
    const size_t stride = byte < 32 ? 32 : byte < 48 ? 16 : 4;
    int number = 0;
    for (size_t i = first; i < first + 5 * stride; i += stride) number = 3 * number + (i < 256 ? codes[i] + 1 : 0);
    job.put(byte, 0, 8, (number * 256 + 242) / 243);
  }
}

void mxfp4(const Job& job) {
  constexpr float kLevels[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  const float peak = std::abs(peak_of(job.values));
  job.put(0, 0, 8, peak == 0 ? 0 : static_cast<int>(std::floor(static_cast<float>(std::log2(double{peak})))) + 125);
  const float unit = std::ldexp(1.0F, job.out[0] - 128);
  for (size_t i = 0; i < 32; ++i) {
    const float* nearest =
        std::ranges::min_element(kLevels, {}, [&](float level) { return std::abs(level * unit - job.values[i]); });
    job.put(1 + i % 16, i / 16 * 4, 4, static_cast<int>(nearest - kLevels));
  }
}

void iq4(const Job& job) {
  const Floats weights = job.weights(job.twice_mean_square());
  Floats scales;
  for (size_t first = 0; first < job.values.size(); first += 32) {
    scales.push_back(fit_iq4(job.values.subspan(first, 32), Values(weights).subspan(first, 32)));
  }
  const float unit = scales.size() == 1 ? scales[0] : -peak_of(scales) / 32;
  put_half(unit, job.out);
  for (size_t group = 0; scales.size() > 1 && group < 8; ++group) {
    const int multiple = std::clamp(ggml_round((unit == 0 ? 0 : 1 / unit) * scales[group]), -32, 31);
    scales[group] = unit * static_cast<float>(multiple);
    job.put(2 + group / 4, group % 4 * 2, 2, (multiple + 32) >> 4);
    job.put(4 + group / 2, group % 2 * 4, 4, multiple + 32);
  }
  for (size_t i = 0; i < job.values.size(); ++i) {
    const float inverse = scales[i / 32] == 0 ? 0 : 1 / scales[i / 32];
    job.put((scales.size() == 1 ? 2 : 8) + i / 32 * 16 + i % 16, i % 32 / 16 * 4, 4,
            nearest_iq4(inverse * job.values[i]));
  }
}

// The fits of a K-quant's groups.
struct Groups {
  size_t size;
  Floats scales = {};
  Floats minimums = {};  // The minimums are negated, as ggml stores them.
  Floats weights = {};
  std::vector<int> codes = {};

  Groups(const Job& job, size_t group_size, Values all_weights, const std::function<Fit(Values, Values)>& fit_group)
      : size(group_size) {
    for (size_t first = 0; first < 256; first += size) {
      const Fit fit = fit_group(job.values.subspan(first, size), all_weights.subspan(first, size));
      scales.push_back(fit.scale);
      minimums.push_back(-fit.minimum);
      weights.push_back(sum_over(size, [&](size_t i) { return all_weights[first + i]; }));
      codes.insert(codes.end(), fit.codes.begin(), fit.codes.end());
    }
  }

  // Chooses a group's codes again, for its scale and minimum as they were stored.
  void choose_again(const Job& job, size_t group, float scale, float minimum, int lowest, int highest) {
    for (size_t i = group * size; scale != 0 && i < (group + 1) * size; ++i) {
      codes[i] = std::clamp(ggml_round((job.values[i] + minimum) / scale), lowest, highest) - lowest;
    }
  }
};

Groups affine_groups(const Job& job, int bits) {
  const size_t size = bits == 2 ? 16 : 32;
  Floats weights = job.weights(bits == 2 ? mean_square(job.values) : job.twice_mean_square());
  Candidates candidates{-0.9F, 0.05F, 37};
  if (job.importance.empty()) {
    candidates = bits == 4 ? Candidates{-1, 0.1F, 21} : Candidates{-0.5F, 0.1F, 16, bits == 2};
    for (size_t i = 0; i < 256; ++i) {
      weights[i] =
          std::abs(job.values[i]) + (bits == 2 ? 0 : std::sqrt(mean_square(job.values.subspan(i / 32 * 32, 32))));
    }
  }
  return {job, size, weights,
          [&](Values values, Values own) { return fit_with_minimum(values, own, (1 << bits) - 1, candidates); }};
}

Fit to_multiples(const Job& job, Values numbers, Values weights, int bits) {
  const int top = bits == 2 ? 15 : 63;
  Fit fit;
  if (job.importance.empty()) {
    const float largest = std::max(0.0F, *std::max_element(numbers.begin(), numbers.end()));
    fit.scale = largest / static_cast<float>(top);
    for (const float number : numbers)
      fit.codes.push_back(ggml_round((largest > 0 ? static_cast<float>(top) / largest : 0) * number) & 255);
  } else {
    fit = fit_unsigned(numbers, weights, top);
  }
  const bool clamps = bits == 5 || (bits == 4 && job.importance.empty());
  for (int& code : fit.codes) code = clamps ? std::min(code, top) : code;
  return fit;
}

void q2_k(const Job& job) {
  Groups groups = affine_groups(job, 2);
  const Fit scales = to_multiples(job, groups.scales, groups.weights, 2);
  const Fit minimums = to_multiples(job, groups.minimums, groups.weights, 2);
  const float scale = put_half(scales.scale, job.out + 80);
  const float minimum = put_half(minimums.scale, job.out + 82);
  for (size_t group = 0; group < 16; ++group) {
    job.put(group, 0, 8, scales.codes[group] | minimums.codes[group] << 4);
    groups.choose_again(job, group, scale * static_cast<float>(job.out[group] & 15),
                        minimum * static_cast<float>(job.out[group] >> 4), 0, 3);
  }
  for (size_t i = 0; i < 256; ++i) job.put_pair(16, i, groups.codes[i]);
}

// Writes the scales (`which` 0) or the minimums (1) of Q4_K or Q5_K, and returns them as they will be decoded.
Floats put_six_bits(const Job& job, const Fit& multiples, size_t which) {
  const float unit = put_half(multiples.scale, job.out + 2 * which);
  Floats stored(8);
  for (size_t i = 0; i < 4; ++i) {
    const size_t byte = 4 + 4 * which + i;
    job.put(byte, 0, 8, multiples.codes[i] | multiples.codes[4 + i] / 16 * 64);
    job.put(12 + i, 4 * which, 4, multiples.codes[4 + i]);
    stored[i] = unit * static_cast<float>(job.out[byte] & 63);
    stored[4 + i] = unit * static_cast<float>((job.out[byte] >> 6 << 4) + multiples.codes[4 + i] % 16);
  }
  return stored;
}

void q4_or_q5_k(const Job& job, int bits) {
  Groups groups = affine_groups(job, bits);
  const Floats scales = put_six_bits(job, to_multiples(job, groups.scales, groups.weights, bits), 0);
  const Floats minimums = put_six_bits(job, to_multiples(job, groups.minimums, groups.weights, bits), 1);
  for (size_t group = 0; group < 8; ++group)
    groups.choose_again(job, group, scales[group], minimums[group], 0, (1 << bits) - 1);
  for (size_t i = 0; i < 256; ++i) {
    job.put((bits == 5 ? 48 : 16) + i / 64 * 32 + i % 32, i / 32 % 2 * 4, 4, groups.codes[i]);
    if (bits == 5) job.put(16 + i % 32, i / 32, 1, groups.codes[i] >> 4);
  }
}

void q3_k(const Job& job) {
  const auto fit_group = job.importance.empty() ? fit_symmetric_by_moves : fit_symmetric;
  Groups groups(job, 16, job.weights(job.twice_mean_square()),
                [&](Values values, Values own) { return fit_group(values, own, 4); });
  Fit multiples{0, 0, std::vector<int>(16)};
  if (!job.importance.empty()) {
    multiples = fit_symmetric(groups.scales, groups.weights, 32);
  } else if (const float peak = peak_of(groups.scales); peak != 0) {
    multiples.scale = 1 / (-32 / peak);
    for (size_t group = 0; group < 16; ++group)
      multiples.codes[group] = std::min(ggml_round(-32 / peak * groups.scales[group]), 31) + 32;
  }
  const float unit = put_half(multiples.scale, job.out + 108);
  for (size_t group = 0; group < 16; ++group) {
    job.put(96 + group % 8, group / 8 * 4, 4, multiples.codes[group]);
    job.put(104 + group % 4, group / 4 * 2, 2, multiples.codes[group] >> 4);
    groups.choose_again(job, group, unit * static_cast<float>(multiples.codes[group] - 32), 0, -4, 3);
  }
  for (size_t i = 0; i < 256; ++i) {
    job.put(i % 32, i / 32, 1, groups.codes[i] >> 2);
    job.put_pair(32, i, groups.codes[i]);
  }
}

void q6_k(const Job& job) {
  const Floats squares = job.weights(0);
  Groups groups(job, 16, job.importance.empty() ? Values(squares) : job.importance,
                [](Values values, Values own) { return fit_symmetric(values, own, 32); });
  const float peak = peak_of(groups.scales);
  if (std::abs(peak) < 1e-15F) return;
  const float unit = put_half(1 / (-128 / peak), job.out + 208);
  for (size_t group = 0; group < 16; ++group) {
    const int multiple = std::min(ggml_round(-128 / peak * groups.scales[group]), 127);
    job.put(192 + group, 0, 8, multiple);
    groups.choose_again(job, group, unit * static_cast<float>(multiple), 0, -32, 31);
  }
  for (size_t i = 0; i < 256; ++i) {
    job.put(i / 128 * 64 + i % 64, i % 128 / 64 * 4, 4, groups.codes[i]);
    job.put_pair(128, i, groups.codes[i] >> 4);
  }
}

}  // namespace

std::vector<uint8_t> scalar_encode(Encoding encoding, Values row, Values importance) {
  static const std::map<std::string_view, void (*)(const Job&)> encoders = {
      {"q4_0", [](const Job& job) { four_or_five_bits(job, 4, false); }},
      {"q4_1", [](const Job& job) { four_or_five_bits(job, 4, true); }},
      {"q5_0", [](const Job& job) { four_or_five_bits(job, 5, false); }},
      {"q5_1", [](const Job& job) { four_or_five_bits(job, 5, true); }},
      {"q8_0", q8_0},
      {"q2_k", q2_k},
      {"q3_k", q3_k},
      {"q4_k", [](const Job& job) { q4_or_q5_k(job, 4); }},
      {"q5_k", [](const Job& job) { q4_or_q5_k(job, 5); }},
      {"q6_k", q6_k},
      {"q1_0", q1_0},
      {"iq1_s", iq1_s},
      {"iq1_m", iq1_m},
      {"iq2_xxs", iq2_xxs},
      {"iq2_xs", iq2_xs},
      {"iq2_s", iq2_s},
      {"iq3_xxs", iq3_xxs},
      {"iq3_s", iq3_s},
      {"iq4_nl", iq4},
      {"iq4_xs", iq4},
      {"mxfp4", mxfp4},
      {"tq1_0", tq1_0},
      {"tq2_0", tq2_0},
  };
  std::vector<uint8_t> bytes(encoding.nbytes(row.size()));
  const float row_mean_square = mean_square(row);
  for (size_t first = 0, size = encoding.block_values(); first < row.size(); first += size) {
    encoders.at(encoding.name())({row.subspan(first, size),
                                  importance.empty() ? importance : importance.subspan(first, size), row_mean_square,
                                  &bytes[encoding.nbytes(first)]});
  }
  return bytes;
}

}  // namespace ferry::test
