// Fits a group of values to the IQ1 grid, as ggml's encoders do. There is a group in each SIMD lane (see lanes-inl.h).
//
// IQ1's levels stand for -1, 0 and 1, all shifted up or down by 1/8. The best levels never decrease as the values
// increase, so the search sorts the values, and tries every way to cut them into three ranges, with each shift. Then it
// moves the points that are off the grid, and fits the scale to them again.
#if defined(FERRY_KERNELS_TERNARY_SEARCH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_KERNELS_TERNARY_SEARCH_INL_H
#undef FERRY_KERNELS_TERNARY_SEARCH_INL_H
#else
#define FERRY_KERNELS_TERNARY_SEARCH_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <limits>

#include "kernels/neighbours-inl.h"
#include "kernels/scale_search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

inline constexpr float kIq1Shift = 0.125F;

// A group's values in ascending order. Equal values keep their order, as they do in glibc's qsort, which ggml calls.
template <size_t Size>
struct SortedGroup {
  LaneArray<int32_t, Size> ranks;    // The position of each value after sorting.
  LaneArray<int32_t, Size> origins;  // The position that each sorted value had.
  LaneArray<float, Size> values;
  LaneArray<float, Size> weights;

  HWY_INLINE SortedGroup(const LaneArray<float, Size>& own_values, const LaneArray<float, Size>& own_weights) {
    for (size_t i = 0; i < Size; ++i) {
      Ints rank = ints(static_cast<int>(i));
      const Floats value = own_values.load(i);
      for (size_t j = 0; j < Size; ++j) {
        rank =
            j < i ? rank + minus_one_if(own_values.load(j) > value) : rank - minus_one_if(own_values.load(j) < value);
      }
      ranks.store(i, rank);
    }
    for (size_t i = 0; i < Size; ++i) {
      for (size_t lane = 0; lane < kLanes; ++lane) {
        const auto rank = static_cast<size_t>(ranks(i, lane));
        origins(rank, lane) = static_cast<int32_t>(i);
        values(rank, lane) = own_values(i, lane);
        weights(rank, lane) = own_weights(i, lane);
      }
    }
  }
};

// Keeps the best way to cut a sorted group. Values before the first cut get level 0, and those from the second on get
// level 2. Bit 1 of `shifts` is set if the group's first half is shifted down, and bit 0 if its second half is.
class BestCuts {
 public:
  HWY_INLINE BestCuts() : scale_(splat(0), splat(-std::numeric_limits<float>::max())), choice_(ints(-1)) {}

  HWY_INLINE void offer(const Correlation& sums, size_t first_cut, size_t second_cut, size_t shifts) {
    choice_ = choose(scale_.offer(sums), ints(static_cast<int>(first_cut << 16 | second_cut << 8 | shifts)), choice_);
  }

  HWY_INLINE Mask is_empty() const { return hn::RebindMask(kFloats, choice_ < ints(0)); }
  HWY_INLINE Floats scale() const { return scale_.scale(); }
  HWY_INLINE Ints shifts() const { return hn::And(choice_, ints(3)); }

  HWY_INLINE Ints level_at(Ints rank) const {
    const auto before = [&](Ints cut) HWY_ATTR { return hn::VecFromMask(kInts, rank < hn::And(cut, ints(255))); };
    return ints(2) + before(hn::ShiftRight<16>(choice_)) + before(hn::ShiftRight<8>(choice_));
  }

 private:
  BestScale scale_;
  Ints choice_;
};

// IQ1_S has one shift for 32 values, and takes each range's sums from the differences of running sums.
inline HWY_NOINLINE void try_cuts(const SortedGroup<32>& sorted, BestCuts& result) {
  constexpr size_t kSize = 32;
  Correlation before[kSize + 1];  // `square` is a plain sum of weights here.
  before[0] = Correlation::zero();
  for (size_t i = 0; i < kSize; ++i) {
    before[i + 1] = before[i];
    before[i + 1] += {sorted.weights.load(i) * sorted.values.load(i), sorted.weights.load(i)};
  }
  const auto range = [&](size_t begin, size_t end, float number) HWY_ATTR {
    return Correlation{(before[end].product - before[begin].product) * splat(number),
                       (before[end].square - before[begin].square) * splat(number) * splat(number)};
  };

  BestCuts best;
  for (size_t first = 0; first <= kSize; ++first) {
    for (size_t second = first; second <= kSize; ++second) {
#pragma GCC unroll 2
      for (const float shift : {kIq1Shift, -kIq1Shift}) {
        Correlation sums = range(0, first, shift - 1);
        sums += range(first, second, shift);
        sums += range(second, kSize, shift + 1);
        best.offer(sums, first, second, shift < 0 ? 3 : 0);
      }
    }
  }
  result = best;
}

// The sums of a group under each of the four pairs of shifts.
struct ShiftedSums {
  Correlation sums[4];

  HWY_INLINE void operator+=(const ShiftedSums& terms) {
#pragma GCC unroll 4
    for (size_t shifts = 0; shifts < 4; ++shifts) sums[shifts] += terms.sums[shifts];
  }
};

// IQ1_M has a shift for each half of 16 values, and sums all the values in order for every choice. Choices that start
// alike share the start of their sums.
inline HWY_NOINLINE void try_cuts(const SortedGroup<16>& sorted, BestCuts& result) {
  constexpr size_t kSize = 16;
  ShiftedSums terms[3][kSize];
  for (size_t i = 0; i < kSize; ++i) {
    const Mask in_first_half = hn::RebindMask(kFloats, sorted.origins.load(i) < ints(kSize / 2));
    for (size_t level = 0; level < 3; ++level) {
      const Floats up = splat(static_cast<float>(level) - 1 + kIq1Shift);
      const Floats down = splat(static_cast<float>(level) - 1 - kIq1Shift);
      const Floats numbers[] = {up, choose(in_first_half, up, down), choose(in_first_half, down, up), down};
      for (size_t shifts = 0; shifts < 4; ++shifts) {
        const Floats weighted = sorted.weights.load(i) * numbers[shifts];
        terms[level][i].sums[shifts] = {weighted * sorted.values.load(i), weighted * numbers[shifts]};
      }
    }
  }

  BestCuts best;
  ShiftedSums low;
  for (Correlation& sums : low.sums) sums = Correlation::zero();
  for (size_t first = 0; first <= kSize; ++first) {
    ShiftedSums middle = low;
    for (size_t second = first; second <= kSize; ++second) {
      ShiftedSums all = middle;
#pragma GCC unroll 1
      for (size_t i = second; i < kSize; ++i) all += terms[2][i];
#pragma GCC unroll 4
      for (size_t shifts = 0; shifts < 4; ++shifts) best.offer(all.sums[shifts], first, second, shifts);
      if (second < kSize) middle += terms[1][second];
    }
    if (first < kSize) low += terms[0][first];
  }
  result = best;
}

// The fit of one group in each lane. A skipped group has zeros throughout.
template <size_t Size>
struct TernaryFit {
  static constexpr size_t kPoints = Size / 8;

  LaneArray<float, 1> scale;
  LaneArray<int32_t, kPoints> points;
  LaneArray<float, kPoints> lowest;  // The number that level 0 stands for in each point: -1, plus the shift.

  HWY_INLINE bool is_shifted_down(size_t point, size_t lane) const { return lowest(point, lane) < -1; }

  // Adds the group to `sums`, with each level's number multiplied by `factor`.
  HWY_INLINE void add_to(Correlation& sums, const Floats* values, const Floats* weights, Floats factor) const {
    for (size_t i = 0; i < Size; ++i) {
      const Floats number = (level_of<8>(points.load(i / 8), i % 8) + lowest.load(i / 8)) * factor;
      const Floats weighted = weights[i] * number;
      sums += {weighted * values[i], weighted * number};
    }
  }
};

// A group whose magnitudes are all below `negligible` is skipped.
template <size_t Size>
HWY_NOINLINE void fit_ternary(const Grid& grid, const Floats* values, const Floats* weights, float negligible,
                              TernaryFit<Size>& fit) {
  LaneArray<float, Size> own_values;
  LaneArray<float, Size> own_weights;
  for (size_t i = 0; i < Size; ++i) {
    own_values.store(i, values[i]);
    own_weights.store(i, weights[i]);
  }
  const SortedGroup<Size> sorted(own_values, own_weights);
  BestCuts best;
  try_cuts(sorted, best);

  // A negative scale is made positive by mirroring the levels and the shifts.
  const Mask skipped = hn::Or(best.is_empty(), largest_magnitude(values, Size) < splat(negligible));
  const Mask mirrored = best.scale() < splat(0);
  const Floats scale = hn::IfThenZeroElse(skipped, choose(mirrored, hn::Neg(best.scale()), best.scale()));
  const Ints shifts = hn::AndNot(minus_one_if(skipped), hn::Xor(best.shifts(), minus_one_if(mirrored)));
  for (size_t point = 0; point < fit.kPoints; ++point) {
    Ints levels = ints(0);
    for (size_t i = 8; i-- > 0;) levels = hn::ShiftLeft<2>(levels) + best.level_at(sorted.ranks.load(point * 8 + i));
    constexpr int kAllTwos = 0xAAAA;
    fit.points.store(point, hn::AndNot(minus_one_if(skipped), choose(mirrored, ints(kAllTwos) - levels, levels)));
    const Mask is_down = hn::RebindMask(kFloats, hn::TestBit(shifts, ints(point < fit.kPoints / 2 ? 2 : 1)));
    fit.lowest.store(point, choose(is_down, splat(-1 - kIq1Shift), splat(-1 + kIq1Shift)));
  }

  const LaneArray<int32_t, Size / 8> unmoved = fit.points;
  const auto numbers = [&](size_t point, size_t lane) { return LevelValues{1, fit.lowest(point, lane)}; };
  move_to_grid<8>(grid, own_values, own_weights, scale, numbers, fit.points);
  Mask moved = hn::FirstN(kFloats, 0);
  for (size_t point = 0; point < fit.kPoints; ++point)
    moved = hn::Or(moved, hn::RebindMask(kFloats, fit.points.load(point) != unmoved.load(point)));

  auto sums = Correlation::zero();
  fit.add_to(sums, values, weights, splat(1));
  const Mask refits = hn::And(moved, hn::And(sums.product > splat(0), sums.square > splat(0)));
  fit.scale.store(0, choose(refits, sums.product / sums.square, scale));
}

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
