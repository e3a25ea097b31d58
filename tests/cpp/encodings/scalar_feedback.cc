#include "scalar_feedback.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "encodings/ggml_tables.h"
#include "feedback/level_order.h"
#include "feedback/level_types.h"
#include "scalar_job.h"

namespace ferry::test {
namespace {

using enum LevelType::Levels;
using Strip = std::array<float, kStripColumns>;

float as_half(float value) {
  uint8_t bytes[2];
  return put_half(value, bytes);
}
float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
float reciprocal(float value) { return value == 0 ? 0 : 1 / value; }
float whole(float value, int lowest, int highest) {
  return std::nearbyint(std::clamp(value, static_cast<float>(lowest), static_cast<float>(highest)));
}

struct Range {
  float low = 0;
  float high = 0;

  Range(const float* values, size_t count)
      : low(std::min(0.0F, *std::min_element(values, values + count))),
        high(std::max(0.0F, *std::max_element(values, values + count))) {}
  float peak() const { return high > -low ? high : low; }
};

struct Line {
  float scale = 0;
  float offset = 0;
};

Line units_of(const LevelType& type, const float* block) {
  float widest = 0;
  float deepest = 0;
  for (size_t first = 0; first < 256; first += type.group_size) {
    const Range range(block + first, type.group_size);
    widest = std::max(widest, type.levels == kAffine ? range.high - range.low : std::abs(range.peak()));
    deepest = std::max(deepest, -range.low);
  }
  const auto unit = [&](float most) {
    return most == 0 ? 0 : as_half(most * (type.headroom / static_cast<float>(type.highest_multiple)) + 0x1.1p-25F);
  };
  if (type.levels == kAffine) return {unit(widest / static_cast<float>(type.highest)), -unit(deepest)};
  return {unit(widest / ((type.search.first + type.search.last) / 2)), 0};
}

Line candidate(const LevelType& type, const Range& range, size_t index) {
  const auto [count, first, last] = type.search;
  const auto along = [from = first, to = last, end = static_cast<float>(count - 1)](size_t i) {
    return from + (to - from) * static_cast<float>(i) / end;
  };
  Line line;
  if (type.levels == kAffine) {
    const float steps = static_cast<float>(type.highest) + along(index) + along((5 * index + 2) % count);
    line.scale = (range.high - range.low) * (1 / steps);
    line.offset = range.low + line.scale * along(index);
  } else {
    line.scale = range.peak() * (1 / ((type.levels == kIq4 && index % 2 == 1 ? 113.0F / 127 : -1) * along(index)));
  }
  return line;
}

Line storable(const LevelType& type, Line line, Line units) {
  if (type.highest_multiple == 0) return {as_half(line.scale), as_half(line.offset)};
  return {units.scale * whole(line.scale * reciprocal(units.scale), type.lowest_multiple, type.highest_multiple),
          units.offset * whole(line.offset * reciprocal(units.offset), type.lowest_multiple, type.highest_multiple)};
}

float nearest_level(const LevelType& type, float value) {
  if (type.levels != kIq4) return whole(value, type.lowest, type.highest);
  size_t code = 0;
  while (code < 15 && value >= static_cast<float>(kIq4Levels[code] + kIq4Levels[code + 1]) / 2) ++code;
  return kIq4Levels[code];
}

// `targets` and `weights` start at the group's first column.
std::vector<Line> candidates(const LevelType& type, const float* targets, const float* weights) {
  std::vector<Line> lines;
  for (size_t i = 0; i < type.search.count; ++i) lines.push_back(candidate(type, Range(targets, type.group_size), i));
  if (type.levels == kAffine || weights[0] <= std::accumulate(weights + 1, weights + type.group_size, 0.0F))
    return lines;
  const float usual = targets[0] * reciprocal(lines[lines.size() / 2].scale);
  for (int i = 0; i < 32; ++i) {
    const float part = static_cast<float>(i) / 32;
    const float wanted = usual * (0.5F + 2.5F * part * part);
    const float level = nearest_level(type, wanted);
    lines.push_back({targets[0] / (level != 0 ? level : wanted < 0 ? -1.0F : 1.0F), 0});
  }
  return lines;
}

// One group rounded under one line. The arrays are indexed by the place in the order of rounding.
struct Trial {
  Line line;
  Strip levels = {};
  Strip residuals = {};
  float loss = 0;
};

Trial try_line(const LevelType& type, const LevelOrder& order, const Strip& targets, size_t first, Line line) {
  Trial trial{line};
  for (size_t i = first; i < first + type.group_size; ++i) {
    float aim = targets[i];
    for (size_t earlier = first; earlier < i; ++earlier) aim += trial.residuals[earlier] * order.shares[i][earlier];
    aim -= line.offset;
    trial.levels[i] = nearest_level(type, aim * reciprocal(line.scale));
    trial.residuals[i] = aim - trial.levels[i] * line.scale;
    trial.loss += trial.residuals[i] * trial.residuals[i] * order.weights[i];
  }
  return trial;
}

void refit(const LevelType& type, const LevelOrder& order, const Strip& targets, Trial& trial) {
  const Strip signal = try_line(type, order, targets, 0, {}).residuals;
  float product = 0;
  float square = 0;
  for (size_t i = 0; i < kStripColumns; ++i) {
    const float kept = signal[i] - trial.residuals[i];
    product += kept * order.weights[i] * trial.residuals[i];
    square += kept * order.weights[i] * kept;
  }
  const float before = trial.line.scale;
  const float after = as_half(before + before * product * reciprocal(square));
  const float change = (after - before) * reciprocal(before);
  const float gain = change * (2 * product - change * square);
  if (!(gain > 0 && std::abs(change) < 0.5F)) return;
  trial.line.scale = after;
  trial.loss -= gain;
}

Strip round_strip(const LevelType& type, const LevelOrder& order, const Strip& wanted, Line units) {
  Strip targets;
  Strip rounded;
  for (size_t i = 0; i < kStripColumns; ++i) targets[i] = wanted[order.columns[i]];
  for (size_t first = 0; first < kStripColumns; first += type.group_size) {
    Trial best{.line = {}, .loss = std::numeric_limits<float>::infinity()};
    for (const Line line : candidates(type, &targets[first], order.weights + first)) {
      Trial trial = try_line(type, order, targets, first, storable(type, line, units));
      if (type.highest_multiple == 0 && type.levels != kAffine) refit(type, order, targets, trial);
      if (trial.loss < best.loss) best = trial;
    }
    for (size_t i = first; i < first + type.group_size; ++i) {
      rounded[order.columns[i]] = best.levels[i] * best.line.scale + best.line.offset;
      for (size_t later = first + type.group_size; later < kStripColumns; ++later)
        targets[later] += best.residuals[i] * order.shares[later][i];
    }
  }
  return rounded;
}

// Returns a strip's weights plus the feedback from the row's errors in the span's earlier strips.
Strip strip_target(const ColumnFactors& factors, size_t position, const std::vector<uint16_t>& feedback,
                   const float* weights, const float* rounded) {
  const auto column_at = [&](size_t place) { return static_cast<size_t>(factors.order[place / 32]) * 32 + place % 32; };
  const size_t earlier = feedback.size() / 32;
  Strip target;
  for (size_t j = 0; j < 32; ++j) {
    target[j] = weights[column_at(32 * position + j)];
    for (size_t k = 0; k < earlier; ++k) {
      const size_t column = column_at(32 * position - earlier + k);
      target[j] += (weights[column] - rounded[column]) * from_bf16(feedback[32 * k + j]);
    }
  }
  return target;
}

Strip with_row_feedback(Strip target, const RowFactors& factors, size_t place, const std::vector<Strip>& residuals) {
  const size_t tile = factors.order.empty() ? 0 : place / 16;
  for (size_t k = 0; k < 16 * tile; ++k) {
    const float share = from_bf16(factors.feedback[tile * (tile - 1) * 128 + 16 * k + place % 16]);
    for (size_t j = 0; j < 32; ++j) target[j] += share * residuals[k][j];
  }
  return target;
}

}  // namespace

std::vector<float> scalar_feedback(Encoding encoding, const FeedbackRows& rows) {
  const LevelType& type = *find_level_type(encoding);
  const ColumnFactors& factors = rows.column_factors;
  Floats weights(rows.count * rows.columns);
  Floats rounded(weights.size());
  for (size_t row = 0; row < rows.count; ++row) rows.read_row(row, &weights[row * rows.columns]);

  for (size_t position = 0; position < factors.order.size(); ++position) {
    Floats moments(1024);
    std::vector<uint16_t> feedback(position % factors.span_strips * 1024);
    factors.read(position, moments, feedback);
    const LevelOrder order = order_levels(moments.data(), type.group_size);
    const size_t column = static_cast<size_t>(factors.order[position]) * 32;
    std::vector<Strip> residuals(rows.count);
    for (size_t place = 0; place < rows.count; ++place) {
      const std::span<const int32_t> row_order = rows.row_factors.order;
      const size_t start = (row_order.empty() ? place : static_cast<size_t>(row_order[place])) * rows.columns;
      const Strip target = strip_target(factors, position, feedback, &weights[start], &rounded[start]);
      const Line units = type.highest_multiple == 0 ? Line() : units_of(type, &weights[start + column / 256 * 256]);
      const Strip own = round_strip(type, order, with_row_feedback(target, rows.row_factors, place, residuals), units);
      std::ranges::copy(own, &rounded[start + column]);
      std::ranges::transform(target, own, residuals[place].begin(), std::minus());
    }
  }
  return rounded;
}

}  // namespace ferry::test
