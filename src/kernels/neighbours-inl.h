// The search for the best neighbour of a point that is off its grid (see grid.h). All IQ1, IQ2 and IQ3 types share it.
//
// The lists of neighbours differ from point to point, so here each SIMD lane holds a neighbour, and not a block. A lane
// sums its neighbour's error in ggml's order, which gives ggml's choice even where two errors differ by one rounding.
#if defined(FERRY_KERNELS_NEIGHBOURS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_KERNELS_NEIGHBOURS_INL_H
#undef FERRY_KERNELS_NEIGHBOURS_INL_H
#else
#define FERRY_KERNELS_NEIGHBOURS_INL_H
#endif

#include <hwy/highway.h>

#include <limits>

#include "kernels/grid.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

// Most lists are one or two chunks long, so wider vectors would only hold padding.
constexpr hn::CappedTag<float, Grid::kChunk> kNarrowFloats;
constexpr hn::RebindToSigned<decltype(kNarrowFloats)> kNarrowInts;
constexpr size_t kNarrowLanes = hn::MaxLanes(kNarrowFloats);
using NarrowFloats = hn::Vec<decltype(kNarrowFloats)>;
using NarrowInts = hn::Vec<decltype(kNarrowInts)>;

HWY_INLINE NarrowFloats narrow(float value) { return hn::Set(kNarrowFloats, value); }
HWY_INLINE NarrowInts narrow_ints(int value) { return hn::Set(kNarrowInts, value); }

HWY_INLINE NarrowInts load_points(const uint16_t* points) {
  return hn::PromoteTo(kNarrowInts, hn::LoadU(hn::Rebind<uint16_t, decltype(kNarrowInts)>(), points));
}

HWY_INLINE auto is_padding(NarrowInts points) {
  return hn::RebindMask(kNarrowFloats, points == narrow_ints(Grid::kPadding));
}

// Returns level `i` of each lane's point.
template <size_t Dimensions, class Points>
HWY_INLINE auto level_of(Points points, size_t i) {
  constexpr int kWidth = bits_per_level(Dimensions);
  const hn::DFromV<Points> tag;
  const Points level =
      hn::And(hn::ShiftRightSame(points, kWidth * static_cast<int>(i)), hn::Set(tag, (1 << kWidth) - 1));
  return hn::ConvertTo(hn::Rebind<float, decltype(tag)>(), level);
}

// The number that a level stands for before it is scaled: level * step + first. The result must be exact.
struct LevelValues {
  float step;
  float first;
};

// The numbers of IQ2 and IQ3, which are the odd ones.
inline constexpr LevelValues kOddNumbers{2, 1};

// Returns the number that level `i` of each lane's point stands for.
template <size_t Dimensions, class Points>
HWY_INLINE auto number_of(Points points, size_t i, LevelValues numbers) {
  const hn::DFromV<Points> tag;
  const hn::Rebind<float, decltype(tag)> floats;
  const int one = 1 << bits_per_level(Dimensions) * static_cast<int>(i);
  const auto in_place = hn::ConvertTo(floats, hn::And(points, hn::Set(tag, (one << bits_per_level(Dimensions)) - one)));
  return hn::MulAdd(in_place, hn::Set(floats, numbers.step / static_cast<float>(one)), hn::Set(floats, numbers.first));
}

// Returns the neighbour of `point` with the least sum of weight * (scale * number - value)^2, and the first of them if
// several tie. Consecutive values, and consecutive weights, are kLanes floats apart.
template <size_t Dimensions>
HWY_NOINLINE int32_t best_neighbour(const Grid& grid, int32_t point, const float* values, const float* weights,
                                    float scale, LevelValues numbers) {
  const std::span<const uint16_t> neighbours = grid[grid.neighbours(point)];
  NarrowFloats least = narrow(std::numeric_limits<float>::max());
  NarrowInts position = hn::Iota(kNarrowInts, 0);
  NarrowInts best = narrow_ints(0);
  for (size_t first = 0; first < neighbours.size(); first += kNarrowLanes) {
    const NarrowInts points = load_points(&neighbours[first]);
    NarrowFloats error = narrow(0);
#pragma GCC unroll 8
    for (size_t i = 0; i < Dimensions; ++i) {
      const NarrowFloats number = number_of<Dimensions>(points, i, numbers);
      const NarrowFloats miss = narrow(scale) * number - narrow(values[i * kLanes]);
      const NarrowFloats term = narrow(weights[i * kLanes]) * miss * miss;
      error = i == 0 ? term : error + term;
    }
    const auto better = hn::AndNot(is_padding(points), error < least);
    least = hn::IfThenElse(better, error, least);
    best = hn::IfThenElse(hn::RebindMask(kNarrowInts, better), position, best);
    position = position + narrow_ints(kNarrowLanes);
  }
  const auto wins = hn::RebindMask(kNarrowInts, least == hn::MinOfLanes(kNarrowFloats, least));
  const NarrowInts earliest = hn::MinOfLanes(kNarrowInts, hn::IfThenElse(wins, best, position));
  return neighbours[static_cast<size_t>(hn::GetLane(earliest))];
}

// Replaces each point that is off the grid with its best neighbour. `numbers(i, lane)` gives point i's LevelValues.
template <size_t Dimensions, size_t Size, class Numbers>
HWY_INLINE void move_to_grid(const Grid& grid, const LaneArray<float, Size>& values,
                             const LaneArray<float, Size>& weights, Floats scale, Numbers numbers,
                             LaneArray<int32_t, Size / Dimensions>& points) {
  LaneArray<float, 1> scales;
  scales.store(0, scale);
  // The points to move are listed first, since a branch on each would be mispredicted half of the time.
  size_t off_grid[Size / Dimensions * kLanes];
  size_t count = 0;
  for (size_t at = 0; at < std::size(off_grid); ++at) {
    off_grid[count] = at;
    count += !grid.has(points.items[at]);
  }
  for (const size_t at : std::span(off_grid, count)) {
    const size_t i = at / kLanes;
    const size_t lane = at % kLanes;
    points(i, lane) = best_neighbour<Dimensions>(grid, points(i, lane), &values(i * Dimensions, lane),
                                                 &weights(i * Dimensions, lane), scales(0, lane), numbers(i, lane));
  }
}

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
