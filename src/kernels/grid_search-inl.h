// Fits a group of values to a grid of magnitudes, with a sign for each value, as ggml's IQ2 and IQ3 encoders do. There
// is a group in each SIMD lane (see lanes-inl.h). The five types share the steps, and differ only in a GridRules:
//
// 1. The signs are taken off. Some types store only seven signs of eight, so one value may have to get the wrong one.
// 2. A sweep tries candidate scales around the one that maps the group's peak to the top level (grid_sweep-inl.h).
// 3. Some points are rounded again under the best scale, and the scale is fitted to them once more.
#if defined(FERRY_KERNELS_GRID_SEARCH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_KERNELS_GRID_SEARCH_INL_H
#undef FERRY_KERNELS_GRID_SEARCH_INL_H
#else
#define FERRY_KERNELS_GRID_SEARCH_INL_H
#endif

#include <hwy/highway.h>

#include <array>

#include "kernels/grid_sweep-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

// Says which points are rounded again: those that the best candidate moved, all if it moved any, or all in any case.
enum class Reround : uint8_t { kMoved, kAllIfAnyMoved, kAll };

struct GridRules {
  size_t dimensions;
  size_t group_size;
  int distances;  // As for a Grid.
  int steps;      // There are this many candidates on either side of the central one.
  float step;     // This is how far apart the candidates map the peak.
  bool has_even_signs;
  float negligible;  // A group whose peak is below this bound is skipped.
  Reround reround = Reround::kMoved;
  bool fits_peak = false;  // The sweep starts from a fit by ggml's make_qp_quants, and not from the peak.
};

// The fits of the groups of one block in each lane. A skipped group has zeros throughout.
template <size_t Dimensions, size_t GroupSize>
struct GridFit {
  static constexpr size_t kGroups = 256 / GroupSize;

  LaneArray<float, kGroups> scales;
  LaneArray<int32_t, kGroups> skipped;
  LaneArray<int32_t, GroupSize / Dimensions> points[kGroups];
  LaneArray<int32_t, 32> signs;  // A bit for each of eight values, which is set if the value is negative.
};

// Stores the magnitudes of eight values, and returns their signs. If `IsEven` is true and an odd number of the values
// are negative, the value of the least weighted square changes its sign, so its "magnitude" is negative.
template <bool IsEven>
HWY_INLINE Ints take_signs(const Floats* values, const Floats* weights, Floats* magnitudes) {
  Ints signs = ints(0);
  Ints is_odd = ints(0);
  Ints cheapest = ints(1);
  Floats least = weights[0] * values[0] * values[0];
  for (int i = 0; i < 8; ++i) {
    const Mask negative = values[i] < splat(0);
    magnitudes[i] = choose(negative, hn::Neg(values[i]), values[i]);
    signs = hn::Or(signs, hn::And(minus_one_if(negative), ints(1 << i)));
    is_odd = hn::Xor(is_odd, minus_one_if(negative));
    const Floats cost = weights[i] * values[i] * values[i];
    cheapest = choose(cost < least, ints(1 << i), cheapest);
    least = lesser(least, cost);
  }
  if constexpr (!IsEven) return signs;
  const Ints flipped = hn::And(is_odd, cheapest);
  for (int i = 0; i < 8; ++i)
    magnitudes[i] = choose(hn::RebindMask(kFloats, flipped == ints(1 << i)), hn::Neg(magnitudes[i]), magnitudes[i]);
  return hn::Xor(signs, flipped);
}

// The rules are a reference, since clang 14 miscompiles a float within a template argument.
template <const GridRules& Rules>
class GridSearch {
 public:
  using Fit = GridFit<Rules.dimensions, Rules.group_size>;

  // Fits group `index` of the block. `values` and `weights` are those of that group.
  static HWY_NOINLINE void fit_group(const Grid& grid, const Floats* values, const Floats* weights, size_t index,
                                     Fit& fit) {
    Floats magnitudes[kSize];
    Ints signs[kSize / 8];
    for (size_t i = 0; i < kSize; i += 8)
      signs[i / 8] = take_signs<Rules.has_even_signs>(values + i, weights + i, magnitudes + i);
    Floats peak = magnitudes[0];
    for (const Floats& magnitude : magnitudes) peak = hn::Max(peak, magnitude);
    Mask skipped = peak < splat(Rules.negligible);
    Floats scale = peak / splat(kTopNumber);
    if constexpr (Rules.fits_peak) {
      Ints unused[kSize];
      scale = fit_unsigned<kSize>(magnitudes, weights, kLevels + 1, unused);
      peak = scale * splat(kLevels);
      skipped = hn::Or(skipped, peak <= splat(0));
    }

    // A skipped group is searched as zeros, which are on every grid.
    GridGroup<kDimensions, kSize> group;
    for (size_t i = 0; i < kSize; ++i) {
      group.values.store(i, hn::IfThenZeroElse(skipped, magnitudes[i]));
      group.weights.store(i, weights[i]);
      group.root_weights.store(i, hn::Sqrt(weights[i]));
    }
    scale = hn::IfThenZeroElse(skipped, search(grid, group, choose(skipped, splat(1), peak), scale, fit.points[index]));

    const Mask is_negative = scale < splat(0);
    fit.scales.store(index, hn::Abs(scale));
    fit.skipped.store(index, minus_one_if(skipped));
    for (size_t i = 0; i < kSize / 8; ++i) {
      const Ints own = hn::AndNot(minus_one_if(skipped), hn::Xor(signs[i], minus_one_if(is_negative)));
      fit.signs.store(index * kSize / 8 + i, hn::And(own, ints(Rules.has_even_signs ? 127 : 255)));
    }
  }

 private:
  static constexpr size_t kDimensions = Rules.dimensions;
  static constexpr size_t kSize = Rules.group_size;
  static constexpr size_t kPoints = kSize / kDimensions;
  static constexpr size_t kCandidates = 2 * Rules.steps + 1;
  static constexpr int kLevels = top_level(kDimensions) + 1;
  static constexpr float kTopNumber = 2 * kLevels - 1;
  using Points = LaneArray<int32_t, kPoints>;

  static constexpr auto kNumerators = [] {
    std::array<float, kCandidates> numerators = {};
    for (size_t k = 0; k < kCandidates; ++k)
      numerators[k] = kTopNumber + static_cast<float>(static_cast<int>(k) - Rules.steps) * Rules.step;
    return numerators;
  }();

  // Finds the points, and returns their scale. If no candidate fits at all, the scale stays `first_scale`.
  static HWY_INLINE Floats search(const Grid& grid, const GridGroup<kDimensions, kSize>& group, Floats peak,
                                  Floats first_scale, Points& points) {
    const GridSweep<kDimensions, kSize, Grid::shields(Rules.distances)> sweep(grid, group, kNumerators, peak);
    BestScale best(first_scale, splat(0));
    LaneArray<int32_t, 1> chosen;
    chosen.store(0, sweep.offer_to(best));
    LaneArray<float, 1> multiplier;
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const auto candidate = static_cast<size_t>(std::max(chosen(0, lane), 0));
      multiplier(0, lane) = sweep.multiplier(lane, candidate);
      for (size_t i = 0; i < kPoints; ++i) points(i, lane) = chosen(0, lane) < 0 ? 0 : sweep.point(i, lane, candidate);
    }

    const Mask has_fit = hn::RebindMask(kFloats, chosen.load(0) > ints(-1));
    Mask moved[kPoints];
    Mask any_moved = Rules.reround == Reround::kAll ? hn::FirstN(kFloats, kLanes) : hn::FirstN(kFloats, 0);
    if constexpr (Rules.reround == Reround::kAllIfAnyMoved) any_moved = hn::Not(has_fit);
    for (size_t i = 0; i < kPoints; ++i) {
      moved[i] = hn::And(has_fit, hn::RebindMask(kFloats, points.load(i) != group.round(i, multiplier.load(0))));
      any_moved = hn::Or(any_moved, moved[i]);
    }

    const Floats scale = best.scale();
    const Mask refits = hn::And(any_moved, scale > splat(0));
    const Floats inverse = splat(1) / scale;
    for (size_t i = 0; i < kPoints; ++i) {
      const Mask again = Rules.reround == Reround::kMoved ? hn::And(refits, moved[i]) : refits;
      points.store(i, choose(again, group.round(i, inverse), points.load(i)));
    }
    move_to_grid<kDimensions>(
        grid, group.values, group.root_weights, scale, [](size_t, size_t) { return kOddNumbers; }, points);

    auto sums = Correlation::zero();
    for (size_t i = 0; i < kPoints; ++i) group.add_to(sums, i, points.load(i));
    return choose(hn::And(refits, sums.square > splat(0)), sums.product / sums.square, scale);
  }
};

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
