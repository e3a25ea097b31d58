// The inner loop of the IQ2 and IQ3 encoders. It rounds a group of values to points under each of 13 to 31 candidate
// scales, moves the points that are off the grid (grid_runs-inl.h), and sums how well each candidate fits. There is a
// group in each SIMD lane (see lanes-inl.h).
#if defined(FERRY_KERNELS_GRID_SWEEP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_KERNELS_GRID_SWEEP_INL_H
#undef FERRY_KERNELS_GRID_SWEEP_INL_H
#else
#define FERRY_KERNELS_GRID_SWEEP_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <span>

#include "kernels/grid_runs-inl.h"
#include "kernels/scale_search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

// A group of values in each lane. `weights` are for fitting the scale, and their square roots for choosing neighbours.
template <size_t Dimensions, size_t Size>
struct GridGroup {
  LaneArray<float, Size> values;
  LaneArray<float, Size> weights;
  LaneArray<float, Size> root_weights;

  // Rounds the values of one point exactly as ggml does.
  HWY_INLINE Ints round(size_t point, Floats multiplier) const {
    Ints levels = ints(0);
    for (size_t i = (point + 1) * Dimensions; i-- > point * Dimensions;) {
      const Ints level = nearest_int(splat(0.5F) * (multiplier * values.load(i) - splat(1)), 0, top_level(Dimensions));
      levels = hn::ShiftLeft<bits_per_level(Dimensions)>(levels) + level;
    }
    return levels;
  }

  // Adds one point's values to `sums`, with the given levels.
  HWY_INLINE void add_to(Correlation& sums, size_t point, Ints levels) const {
#pragma GCC unroll 8
    for (size_t i = 0; i < Dimensions; ++i) {
      const Floats weight = weights.load(point * Dimensions + i);
      sums.add(weight, weight * values.load(point * Dimensions + i), number_of<Dimensions>(levels, i, kOddNumbers));
    }
  }
};

// `IsShielded` says whether the grid has fewer contenders than neighbours.
template <size_t Dimensions, size_t Size, bool IsShielded>
class GridSweep {
 public:
  // Candidate c multiplies the values by `numerators[c] / peak`. The numerators must be positive and ascending.
  HWY_NOINLINE GridSweep(const Grid& grid, const GridGroup<Dimensions, Size>& group, std::span<const float> numerators,
                         Floats peak)
      : group_(group) {
    swept_.candidates = numerators.size();
    for (size_t first = 0; first < numerators.size(); first += 4) {
      Floats scales[4];
      for (size_t k = 0; k < 4; ++k) {
        const Floats multiplier = splat(numerators[std::min(first + k, numerators.size() - 1)]) / peak;
        multipliers_.store(first + k, multiplier);
        scales[k] = splat(1) / multiplier;
      }
      store_quad(scales, swept_.scales + first, kRowBytes);
    }
    for (size_t point = 0; point < kPoints; ++point) round_point(point);
    const RunMover<Dimensions, Size> mover(grid, swept_);
    mover.for_each_undecided([&](size_t position) HWY_ATTR { decide(grid, position); });
  }

  // Offers each candidate to `best` in turn, and returns the last one that it took in each lane, or -1.
  HWY_NOINLINE Ints offer_to(BestScale& best) const {
    Ints chosen = ints(-1);
    for (size_t first = 0; first < swept_.candidates; first += 4) {
      Correlation sums[4];
      for (Correlation& own : sums) own = Correlation::zero();
#pragma GCC unroll 1
      for (size_t point = 0; point < kPoints; ++point) {
        Floats quad[4];
        load_quad(swept_.points + position_of(point, 0, first), kRowBytes, quad);
#pragma GCC unroll 4
        for (size_t k = 0; k < 4; ++k) group_.add_to(sums[k], point, bits_of(quad[k]));
      }
      for (size_t k = 0; k < 4 && first + k < swept_.candidates; ++k)
        chosen = choose(best.offer(sums[k]), ints(static_cast<int>(first + k)), chosen);
    }
    return chosen;
  }

  HWY_INLINE float multiplier(size_t lane, size_t candidate) const { return multipliers_(candidate, lane); }

  // Returns a candidate's point i, which is on the grid.
  HWY_INLINE int32_t point(size_t i, size_t lane, size_t candidate) const {
    return swept_.points[position_of(i, lane, candidate)];
  }

 private:
  using Swept = SweptPoints<Dimensions, Size>;
  static constexpr size_t kPoints = Size / Dimensions;
  static constexpr size_t kRowBytes = Swept::kStride * sizeof(float);

  static HWY_INLINE size_t position_of(size_t point, size_t lane, size_t candidate) {
    return (point * kLanes + lane) * Swept::kStride + candidate;
  }

  // Stores what a point's lines are made from, and returns in `limits` how far from its level each value is *safe*.
  //
  // ggml's rounding errors can let a neighbour beat the contender that shields it only if two values each add next to
  // nothing to the gap between their errors. Such a value has almost no weight, or lies almost halfway between two
  // levels, and is not safe. No value is safe in a point so large that ggml's nearest_int may wrap.
  HWY_INLINE void prepare_point(size_t point, Floats* limits) {
    constexpr float kTiny = 0x1p-100F;  // This covers the errors of underflows.
    const Floats largest_multiplier = multipliers_.load(swept_.candidates - 1);
    Floats weight = splat(0);
    Floats square = splat(kTiny);
    Floats magnitude = splat(kTiny);
    for (size_t i = point * Dimensions; i < (point + 1) * Dimensions; ++i) {
      const Floats value = group_.values.load(i);
      const Floats own = group_.root_weights.load(i);
      swept_.weights.store(i, own);
      swept_.weighted_values.store(i, own * value);
      weight = weight + own;
      square = square + own * value * value;
      magnitude = hn::Max(magnitude, hn::Abs(value));
    }
    // The floor follows from (s - x)^2 / 4s <= (s + x^2 / s) / 2.
    const Floats scaled_weight = weight / multipliers_.load(0);
    const Floats floor = (scaled_weight + square * largest_multiplier) * splat(0.51F) + splat(kTiny);
    swept_.floors.store(point, floor);

    // A value that is d levels from halfway adds 2 * w * s * d to the gap between the scores. For a safe value, that is
    // at least 2^-17 * (floor + 32 * scaled_weight), which bounds ggml's rounding errors for any two points.
    const Floats tolerance = (floor + splat(32) * scaled_weight) * largest_multiplier * splat(0x1p-18F);
    const Mask cannot_wrap = magnitude * largest_multiplier < splat(0x1p20F);
    for (size_t i = 0; i < Dimensions; ++i) {
      const Floats own = splat(0.5F) - tolerance / group_.root_weights.load(point * Dimensions + i);
      limits[i] = hn::IfThenElseZero(cannot_wrap, IsShielded ? own : splat(1));
    }
  }

  HWY_INLINE void round_point(size_t point) {
    Floats limits[Dimensions];
    prepare_point(point, limits);
    // Small values are raised to where they still get level 0 under every candidate, so that no level is negative.
    const Floats least = splat(0.5F) / multipliers_.load(0);
    Floats half_values[Dimensions];
    for (size_t i = 0; i < Dimensions; ++i)
      half_values[i] = hn::Max(group_.values.load(point * Dimensions + i), least) * splat(0.5F);

    Ints previous = ints(-1);
    Ints starts = ints(0);
    for (size_t first = 0; first < swept_.candidates; first += 4) {
      Floats quad[4];
      for (size_t k = 0; k < 4; ++k) {
        const Ints own = round_if_safe(half_values, limits, multipliers_.load(first + k));
        starts = hn::Or(starts, hn::IfThenZeroElse(own == previous, ints(static_cast<int>(1U << (first + k)))));
        previous = own;
        quad[k] = from_bits(own);
      }
      store_quad(quad, swept_.points + position_of(point, 0, first), kRowBytes);
    }
    swept_.starts.store(point, starts);
  }

  // Returns the point of the values, which are given halved, or Grid::not_a_point if two of them are not safe.
  static HWY_INLINE Ints round_if_safe(const Floats* half_values, const Floats* limits, Floats multiplier) {
    Floats point = splat(0);
    Ints safe = ints(0);
#pragma GCC unroll 8
    for (size_t i = 0; i < Dimensions; ++i) {
      const Floats unrounded = hn::Min(multiplier * half_values[i] - splat(0.5F), splat(top_level(Dimensions)));
      const Floats level = hn::Round(unrounded);
      point = hn::MulAdd(level, splat(static_cast<float>(1 << bits_per_level(Dimensions) * i)), point);
      safe = safe - minus_one_if(hn::Abs(unrounded - level) < limits[i]);
    }
    const Mask is_safe = IsShielded ? hn::RebindMask(kFloats, safe > ints(Dimensions - 2)) : limits[0] > splat(0);
    return truncated(choose(is_safe, point, splat(Grid::not_a_point(Dimensions))));
  }

  // Finds an undecided point with ggml's own arithmetic.
  HWY_NOINLINE void decide(const Grid& grid, size_t position) {
    const size_t row = position / Swept::kStride;
    LaneArray<int32_t, 1> rounded;
    rounded.store(0, group_.round(row / kLanes, multipliers_.load(position % Swept::kStride)));
    const int32_t point = rounded(0, row % kLanes);
    const size_t first = Swept::first_value_of(row);
    swept_.points[position] = grid.has(point) ? point
                                              : best_neighbour<Dimensions>(grid, point, group_.values.items + first,
                                                                           group_.root_weights.items + first,
                                                                           *swept_.scales_at(position), kOddNumbers);
  }

  const GridGroup<Dimensions, Size>& group_;
  LaneArray<float, Swept::kStride> multipliers_;
  Swept swept_;
};

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
