// Finds the grid point with the least weighted squared distance from some values, with one search in each SIMD lane.
//
// The distance is a sum of one cost for each dimension, and a dimension has only three or eight levels. So the sums are
// tabulated for every possible half of a point, and a point then takes little more than one lookup and one minimum.
// Each cost is an integer *key*, whose low bits hold the level in its place within a point. The keys of a point thus
// add up to its distance, followed by the point itself, and the least sum names the winner with no further work.
#if defined(FERRY_KERNELS_NEAREST_POINT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_KERNELS_NEAREST_POINT_INL_H
#undef FERRY_KERNELS_NEAREST_POINT_INL_H
#else
#define FERRY_KERNELS_NEAREST_POINT_INL_H
#endif

#include <hwy/highway.h>

#include "kernels/codebook.h"
#include "kernels/grid.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

template <size_t Dimensions>
class NearestPoint {
 public:
  // Returns the point that is nearest to `values`, and writes the values of its levels to `found`. Distances are told
  // apart to 1/4,000 of their range, or better. `weights` must not be negative, and no weighted square may
  // overflow.
  static HWY_NOINLINE Ints find(const Codebook& codebook, const Floats* values, const float* weights, Floats* found) {
    const float* levels = codebook.levels().data();
    Ints keys[Dimensions][kLevels];
    make_keys(levels, values, weights, keys);
    Ints firsts[kHalves];
    Ints seconds[kHalves];
    tabulate(keys, firsts);
    tabulate(keys + Dimensions / 2, seconds);

    Ints least = ints(INT32_MAX);
    for (const Codebook::Run& run : codebook.runs()) {
      const auto& own = run.second_halves;
      const Ints second = hn::Min(hn::Min(seconds[own[0]], seconds[own[1]]), hn::Min(seconds[own[2]], seconds[own[3]]));
      least = hn::Min(least, firsts[run.first_half] + second);
    }

    Ints rest = least;
    for (size_t i = 0; i < Dimensions; ++i, rest = hn::ShiftRight<kLevelBits>(rest)) {
      const Floats level = to_floats(hn::And(rest, ints((1 << kLevelBits) - 1)));
      found[i] = choose(level == splat(kLevels - 1), splat(levels[kLevels - 1]),
                        splat(levels[0]) + level * splat(levels[1] - levels[0]));
    }
    return hn::And(least, ints((1 << kPointBits) - 1));
  }

 private:
  static constexpr size_t kLevels = top_level(Dimensions) + 1;
  static constexpr size_t kHalves = Dimensions == 4 ? 8 * 8 : 3 * 3 * 3 * 3;
  static constexpr int kLevelBits = bits_per_level(Dimensions);
  static constexpr int kPointBits = kLevelBits * Dimensions;

  // Each dimension's costs are counted from its least, and all are scaled so that the largest sum just fits in a key.
  static HWY_INLINE void make_keys(const float* levels, const Floats* values, const float* weights,
                                   Ints (*keys)[kLevels]) {
    Floats costs[Dimensions][kLevels];
    Floats least[Dimensions];
    Floats range = splat(0x1p-60F);
    for (size_t i = 0; i < Dimensions; ++i) {
      for (size_t level = 0; level < kLevels; ++level) {
        const Floats distance = values[i] - splat(levels[level]);
        costs[i][level] = distance * distance * splat(weights[i]);
        least[i] = level == 0 ? costs[i][0] : hn::Min(least[i], costs[i][level]);
      }
      range = range + (hn::Max(costs[i][0], costs[i][kLevels - 1]) - least[i]);
    }
    const Floats factor = splat((1 << (31 - kPointBits)) - 2) / range;
    for (size_t i = 0; i < Dimensions; ++i) {
      for (size_t level = 0; level < kLevels; ++level) {
        const Ints cost = truncated((costs[i][level] - least[i]) * factor);
        keys[i][level] = hn::ShiftLeft<kPointBits>(cost) + ints(static_cast<int>(level << kLevelBits * i));
      }
    }
  }

  // Writes the sum of the keys of each half, in the order of the halves' numbers.
  static HWY_INLINE void tabulate(const Ints (*keys)[kLevels], Ints* HWY_RESTRICT sums) {
    constexpr size_t kParts = Dimensions == 4 ? 8 : 3 * 3;
    Ints low[kParts];
    Ints high[kParts];
    for (size_t i = 0; i < kParts; ++i) {
      if constexpr (Dimensions == 4) {
        low[i] = keys[0][i];
        high[i] = keys[1][i];
      } else {
        low[i] = keys[0][i % 3] + keys[1][i / 3];
        high[i] = keys[2][i % 3] + keys[3][i / 3];
      }
    }
#pragma GCC unroll 1
    for (size_t k = 0; k < kParts; ++k) {
      for (size_t i = 0; i < kParts; ++i) sums[k * kParts + i] = low[i] + high[k];
    }
  }
};

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
