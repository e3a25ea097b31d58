// Rounds strips in the types that have a level for each value (level_types.h), with one row in each SIMD lane.
//
// A strip's columns are rounded from the most important down, and each passes its error on to the later ones. Which
// scale is best depends on how those roundings fall, so every candidate scale goes through all of them, and the one
// with the least loss wins. Only scales that the block can store are tried.
#include <algorithm>
#include <limits>
#include <numeric>

#include "base/bytes.h"
#include "feedback/level_order.h"
#include "feedback/level_types.h"
#include "feedback/strip_rounder.h"
#include "kernels/dispatch.h"
#include "kernels/minifloat.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "feedback/level_rounder.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "encodings/iq4_levels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

using Levels = LevelType::Levels;

constexpr size_t kTrials = 8;  // The number of candidates that are tried together.
constexpr size_t kExactCandidates = 32;

// A scale and an offset, or the two units of a block of 256.
struct Line {
  Floats scale;
  Floats offset;
};

// Rounds to the nearest whole number from `lowest` to `highest`.
HWY_INLINE Floats whole_within(Floats value, Floats lowest, Floats highest) {
  return hn::Min(hn::Max(value, lowest), highest) + splat(0x1.8p23F) - splat(0x1.8p23F);
}

HWY_INLINE Floats splat_int(int value) { return splat(static_cast<float>(value)); }

HWY_INLINE Floats load_f16_field(std::byte* const* blocks, size_t at) {
  LaneArray<float, 1> values;
  for (size_t lane = 0; lane < kLanes; ++lane) values(0, lane) = half_to_float(load<uint16_t>(blocks[lane] + at));
  return values.load(0);
}

// Returns false if a value is too large.
HWY_INLINE bool store_f16_field(Floats value, std::byte* const* blocks, size_t at) {
  LaneArray<int32_t, 1> bits;
  bits.store(0, round_to_half(value).bits);
  for (size_t lane = 0; lane < kLanes; ++lane) store(blocks[lane] + at, static_cast<uint16_t>(bits(0, lane)));
  return hn::AllTrue(kFloats, hn::Abs(value) < splat(kHalfOverflow));
}

// The lowest and highest values of a group, with 0 among them.
struct Extremes {
  Floats low;
  Floats high;

  HWY_INLINE Extremes(const Floats* values, size_t count) : low(splat(0)), high(splat(0)) {
    for (size_t i = 0; i < count; ++i) {
      low = lesser(low, values[i]);
      high = greater(high, values[i]);
    }
  }
  HWY_INLINE Floats peak() const { return choose(high > hn::Neg(low), high, low); }
};

// Finds the best line and levels for one group of a strip, in each lane. The group's values are in the order of
// rounding, and `first` is the place in that order where it starts.
class GroupSearch {
 public:
  HWY_INLINE GroupSearch(const LevelType& type, const LevelOrder& order, const Floats* targets, size_t first,
                         Line units)
      : type_(type),
        order_(order),
        targets_(targets),
        first_(first),
        units_(units),
        extremes_(targets, type.group_size),
        least_loss_(splat(std::numeric_limits<float>::infinity())),
        best_{splat(0), splat(0)} {
    for (size_t i = 0; i < type.group_size; ++i) best_levels_[i] = best_residuals_[i] = splat(0);
    if (!refits()) return;
    for (size_t i = 0; i < kStripColumns; ++i) signal_[i] = targets[i];
    for (size_t i = 0; i < kStripColumns; ++i) {
      for (size_t later = i + 1; later < kStripColumns; ++later)
        signal_[later] = signal_[later] + signal_[i] * splat(order.shares[later][i]);
    }
  }

  // Returns false if no candidate has a finite loss.
  HWY_INLINE bool run() {
    const size_t usual = type_.search.count;
    const size_t count = usual + (has_ruling_column() ? kExactCandidates : 0);
    for (size_t start = 0; start < count; start += kTrials) {
      Line lines[kTrials];
      for (size_t k = 0; k < kTrials; ++k)
        lines[k] = storable(start < usual ? candidate(start + k) : exact_candidate(start + k - usual));
      if (type_.levels == Levels::kIq4) {
        try_lines<Levels::kIq4>(lines);
      } else if (type_.levels == Levels::kAffine) {
        try_lines<Levels::kAffine>(lines);
      } else {
        try_lines<Levels::kSymmetric>(lines);
      }
    }
    return hn::AllTrue(kFloats, least_loss_ < splat(std::numeric_limits<float>::infinity()));
  }

  HWY_INLINE const Line& line() const { return best_; }
  HWY_INLINE Floats level(size_t i) const { return best_levels_[i]; }
  HWY_INLINE Floats residual(size_t i) const { return best_residuals_[i]; }

 private:
  // Whether each candidate's scale is fitted again to its levels, by least squares. That needs a scale that is free.
  HWY_INLINE bool refits() const { return type_.highest_multiple == 0 && type_.levels != Levels::kAffine; }

  // Scaling the rounded values by 1 + c takes c * (signal - residual) from each residual.
  HWY_INLINE void refit(const Floats (&residuals)[kStripColumns][kTrials], Line* lines, Floats* losses) const {
    for (size_t first = 0; first < kTrials; first += 4) {
      Floats products[4] = {splat(0), splat(0), splat(0), splat(0)};
      Floats squares[4] = {splat(0), splat(0), splat(0), splat(0)};
      for (size_t i = 0; i < kStripColumns; ++i) {
        for (size_t k = 0; k < 4; ++k) {
          const Floats kept = signal_[i] - residuals[i][first + k];
          const Floats weighted = kept * splat(order_.weights[i]);
          products[k] = products[k] + weighted * residuals[i][first + k];
          squares[k] = squares[k] + weighted * kept;
        }
      }
      for (size_t k = 0; k < 4; ++k) {
        Line& line = lines[first + k];
        const Floats scale = round_to_half(line.scale + line.scale * products[k] * inverse_of(squares[k])).value;
        const Floats change = (scale - line.scale) * inverse_of(line.scale);
        const Floats gain = change * (products[k] + products[k] - change * squares[k]);
        const Mask helps = hn::And(gain > splat(0), hn::Abs(change) < splat(0.5F));
        line.scale = choose(helps, scale, line.scale);
        losses[first + k] = losses[first + k] - hn::IfThenElseZero(helps, gain);
      }
    }
  }

  HWY_INLINE Line candidate(size_t index) const {
    const LevelType::Search& search = type_.search;
    const auto along = [&](size_t part, size_t whole) {
      return search.first + (search.last - search.first) * static_cast<float>(part) / static_cast<float>(whole - 1);
    };
    if (type_.levels == Levels::kAffine) {
      // The two ends' amounts form a lattice that covers their square evenly.
      constexpr size_t kStride = 5;
      const float below = along(index, search.count);
      const float above = along((index * kStride + 2) % search.count, search.count);
      const Floats step =
          (extremes_.high - extremes_.low) * splat(1 / (static_cast<float>(type_.highest) + below + above));
      return {step, extremes_.low + step * splat(below)};
    }
    // IQ4's two sides reach nearly as far, so every other candidate puts the peak on the side of the highest level.
    const float side = type_.levels == Levels::kIq4 && index % 2 == 1 ? 113.0F / 127 : -1;
    return {extremes_.peak() * splat(1 / (side * along(index, search.count))), splat(0)};
  }

  // Whether the group's first column outweighs all the others together, as one with massive activations does. It may
  // then pay to round the others coarsely, or to clip them. A type with an offset can meet that column without either.
  HWY_INLINE bool has_ruling_column() const {
    const float* weights = order_.weights + first_;
    return type_.levels != Levels::kAffine &&
           weights[0] > std::accumulate(weights + 1, weights + type_.group_size, 0.0F);
  }

  // Returns a scale that puts the first column exactly on a level. The scales range from about twice the usual one to
  // a third of it.
  HWY_INLINE Line exact_candidate(size_t index) const {
    const float part = static_cast<float>(index) / kExactCandidates;
    const Floats usual = targets_[0] * inverse_of(candidate(type_.search.count / 2).scale);
    const Floats wanted = usual * splat(0.5F + 2.5F * part * part);
    const Floats level = type_.levels == Levels::kIq4
                             ? level_of(nearest_code(wanted))
                             : whole_within(wanted, splat_int(type_.lowest), splat_int(type_.highest));
    return {targets_[0] / choose(level == splat(0), choose(wanted < splat(0), splat(-1), splat(1)), level), splat(0)};
  }

  // A scale that is too large for f16 stays too large, and is found when it is stored.
  HWY_INLINE Line storable(Line line) const {
    if (type_.highest_multiple == 0) return {round_to_half(line.scale).value, round_to_half(line.offset).value};
    const auto in_units = [&](Floats value, Floats unit) HWY_ATTR {
      return unit * whole_within(value * inverse_of(unit), splat_int(type_.lowest_multiple),
                                 splat_int(type_.highest_multiple));
    };
    const bool is_affine = type_.levels == Levels::kAffine;
    return {in_units(line.scale, units_.scale), is_affine ? in_units(line.offset, units_.offset) : splat(0)};
  }

  template <Levels Kind>
  HWY_NOINLINE void try_lines(Line* lines) {
    const size_t size = type_.group_size;
    const Floats lowest = splat_int(type_.lowest);
    const Floats highest = splat_int(type_.highest);
    Floats inverses[kTrials];
    Floats losses[kTrials];
    for (size_t k = 0; k < kTrials; ++k) {
      inverses[k] = inverse_of(lines[k].scale);
      losses[k] = splat(0);
    }
    Floats levels[kStripColumns][kTrials];
    Floats residuals[kStripColumns][kTrials];
    for (size_t i = 0; i < size; ++i) {
      Floats aims[kTrials];
      for (Floats& aim : aims) aim = targets_[i];
      const float* shares = order_.shares[first_ + i] + first_;
      for (size_t earlier = 0; earlier < i; ++earlier) {
        const Floats share = splat(shares[earlier]);
        for (size_t k = 0; k < kTrials; ++k) aims[k] = aims[k] + residuals[earlier][k] * share;
      }
      const Floats weight = splat(order_.weights[first_ + i]);
      for (size_t k = 0; k < kTrials; ++k) {
        const Floats aim = Kind == Levels::kAffine ? aims[k] - lines[k].offset : aims[k];
        const Floats exact = aim * inverses[k];
        levels[i][k] = Kind == Levels::kIq4 ? level_of(nearest_code(exact)) : whole_within(exact, lowest, highest);
        const Floats residual = aim - levels[i][k] * lines[k].scale;
        residuals[i][k] = residual;
        losses[k] = losses[k] + residual * residual * weight;
      }
    }
    if (refits()) refit(residuals, lines, losses);

    Mask wins[kTrials];
    for (size_t k = 0; k < kTrials; ++k) {
      wins[k] = losses[k] < least_loss_;
      least_loss_ = choose(wins[k], losses[k], least_loss_);
      best_ = {choose(wins[k], lines[k].scale, best_.scale), choose(wins[k], lines[k].offset, best_.offset)};
    }
    const auto keep = [&](const Floats(&tried)[kStripColumns][kTrials], Floats* best) HWY_ATTR {
      for (size_t i = 0; i < size; ++i) {
        Floats kept = best[i];
        for (size_t k = 0; k < kTrials; ++k) kept = choose(wins[k], tried[i][k], kept);
        best[i] = kept;
      }
    };
    keep(levels, best_levels_);
    if (first_ + size < kStripColumns) keep(residuals, best_residuals_);
  }

  const LevelType& type_;
  const LevelOrder& order_;
  const Floats* targets_;
  const size_t first_;
  const Line units_;
  const Extremes extremes_;
  Floats least_loss_;
  Line best_;
  Floats signal_[kStripColumns];  // The residuals if all values were rounded to 0. Set only if the search refits.
  Floats best_levels_[kStripColumns];
  Floats best_residuals_[kStripColumns];  // Kept only if another group follows in the strip.
};

bool start_level_blocks(const LevelType* type, const float* values, std::byte* const* tile_blocks) {
  const bool is_affine = type->levels == Levels::kAffine;
  const float steps = is_affine ? static_cast<float>(type->highest) : (type->search.first + type->search.last) / 2;
  const Floats to_unit = splat(type->headroom / static_cast<float>(type->highest_multiple));
  // A unit that is a subnormal f16 has few digits, so half of the smallest f16 is added, which rounds it up.
  const auto unit_for = [&](Floats most) HWY_ATTR {
    return hn::IfThenZeroElse(most == splat(0), most * to_unit + splat(0x1.1p-25F));
  };
  bool fits = true;
  for (size_t row = 0; row < kTileRows; row += kLanes) {
    Floats widest = splat(0);
    Floats deepest = splat(0);
    for (size_t first = 0; first < type->spec->block_values; first += type->group_size) {
      Floats group[kStripColumns];
      for (size_t i = 0; i < type->group_size; ++i)
        group[i] = hn::Load(kFloats, values + (first + i) * kTileRows + row);
      const Extremes extremes(group, type->group_size);
      widest = greater(widest, is_affine ? extremes.high - extremes.low : hn::Abs(extremes.peak()));
      deepest = greater(deepest, hn::Neg(extremes.low));
    }
    fits &= store_f16_field(unit_for(widest / splat(steps)), tile_blocks + row, type->scale_at);
    if (is_affine) fits &= store_f16_field(unit_for(deepest), tile_blocks + row, type->scale_at + 2);
  }
  return fits;
}

// The choices for one strip, in each lane.
struct LaneCodes {
  LaneArray<int32_t, kStripColumns> codes;
  LaneArray<int32_t, 2> scales;
  LaneArray<int32_t, 2> minimums;

  HWY_INLINE StripCodes of_lane(size_t lane) const {
    StripCodes own{{}, {scales(0, lane), scales(1, lane)}, {minimums(0, lane), minimums(1, lane)}};
    for (size_t i = 0; i < kStripColumns; ++i) own.codes[i] = static_cast<uint8_t>(codes(i, lane));
    return own;
  }
};

// Rounds the rows that one vector holds. `in` and `rounded` point to the first of them.
HWY_INLINE bool round_lanes(const LevelType& type, const LevelOrder& order, const float* in, size_t strip,
                            std::byte* const* blocks, float* rounded) {
  const bool is_affine = type.levels == Levels::kAffine;
  const bool has_units = type.highest_multiple != 0;
  const Line units{has_units ? load_f16_field(blocks, type.scale_at) : splat(0),
                   has_units && is_affine ? hn::Neg(load_f16_field(blocks, type.scale_at + 2)) : splat(0)};
  Floats targets[kStripColumns];
  for (size_t i = 0; i < kStripColumns; ++i) targets[i] = hn::Load(kFloats, in + order.columns[i] * kTileRows);

  LaneCodes chosen{};
  for (size_t first = 0; first < kStripColumns; first += type.group_size) {
    GroupSearch search(type, order, targets + first, first, units);
    if (!search.run()) return false;
    const Line& line = search.line();
    for (size_t i = 0; i < type.group_size; ++i) {
      const size_t column = order.columns[first + i];
      const Floats level = search.level(i);
      const Floats scaled = level * line.scale;
      hn::Store(is_affine ? scaled + line.offset : scaled, kFloats, rounded + column * kTileRows);
      chosen.codes.store(column,
                         type.levels == Levels::kIq4 ? nearest_code(level) : truncated(level) - ints(type.lowest));
      for (size_t later = first + type.group_size; later < kStripColumns; ++later)
        targets[later] = targets[later] + search.residual(i) * splat(order.shares[later][first + i]);
    }
    const size_t group = order.columns[first] / type.group_size;
    chosen.scales.store(group, nearest_int(line.scale * inverse_of(units.scale)));
    chosen.minimums.store(group, nearest_int(line.offset * inverse_of(units.offset)));
    if (has_units) continue;
    if (!store_f16_field(line.scale, blocks, type.scale_at)) return false;
    if (is_affine && !store_f16_field(line.offset, blocks, type.scale_at + 2)) return false;
  }
  for (size_t lane = 0; lane < kLanes; ++lane) type.pack(chosen.of_lane(lane), strip, blocks[lane]);
  return true;
}

bool round_levels(const LevelType* type, const LevelOrder* order, const float* targets, size_t strip,
                  std::byte* const* tile_blocks, float* rounded) {
  for (size_t row = 0; row < kTileRows; row += kLanes) {
    if (!round_lanes(*type, *order, targets + row, strip, tile_blocks + row, rounded + row)) return false;
  }
  return true;
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

FERRY_DISPATCH(start_level_blocks);
FERRY_DISPATCH(round_levels);

namespace {

class LevelRounder final : public StripRounder {
 public:
  explicit LevelRounder(const LevelType& type) : type_(type) {}

  bool start_blocks(const float* values, const TileBlocks& blocks) override {
    return start_level_blocks(&type_, values, blocks.data());
  }
  void use_moments(const float* moments) override { order_ = order_levels(moments, type_.group_size); }
  bool round(const float* targets, size_t strip, const TileBlocks& blocks, float* rounded) override {
    return round_levels(&type_, &order_, targets, strip, blocks.data(), rounded);
  }

 private:
  const LevelType& type_;
  LevelOrder order_{};
};

}  // namespace

std::unique_ptr<StripRounder> level_rounder(Encoding encoding) {
  const LevelType* type = find_level_type(encoding);
  return type == nullptr ? nullptr : std::make_unique<LevelRounder>(*type);
}

}  // namespace ferry
#endif
