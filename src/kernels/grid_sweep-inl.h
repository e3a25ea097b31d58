// The inner loop of the IQ2 and IQ3 encoders. It rounds a group of values to points under each of 13 to 31 candidate
// scales, moves the points that are off the grid to their best neighbours, and sums how well each candidate fits.
//
// Here each SIMD lane holds a candidate, and a vector of consecutive candidates is a *window*. Consecutive scales are
// close, so they mostly round to the same point. Such a *run* within a window shares one list of neighbours.
//
// A neighbour with levels l has the error E = sum of w * (s * (2 * l + 1) - x)^2 under the scale s. Leaving out what
// all neighbours have in common, E / 4s is a line in s, with the slope sum of w * l * (l + 1) and the intercept
// -(sum of w * x * l). So the sweep computes each neighbour's line once, and one multiply-add then scores that
// neighbour for a whole window. Scores round differently from ggml's errors, so a winner counts only if it leads by
// more than rounding can explain. The rare closer contests go to `best_neighbour`, which repeats ggml's arithmetic. The
// result is therefore ggml's, whether or not the target fuses multiply-adds.
#if defined(FERRY_KERNELS_GRID_SWEEP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_KERNELS_GRID_SWEEP_INL_H
#undef FERRY_KERNELS_GRID_SWEEP_INL_H
#else
#define FERRY_KERNELS_GRID_SWEEP_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <limits>

#include "kernels/neighbours-inl.h"
#include "kernels/scale_search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

// Rounds `Dimensions` values to a point. `scaled(i)` returns half of value i divided by the scale. As with ggml's
// nearest_int, a value above 2^22 wraps.
template <size_t Dimensions, class Scaled>
HWY_INLINE auto round_to_point(Scaled scaled) {
  constexpr int kWidth = bits_per_level(Dimensions);
  constexpr int kZero = 0x400000;
  const hn::DFromV<decltype(scaled(0))> floats;
  const hn::RebindToSigned<decltype(floats)> tag;
  auto point = hn::Zero(tag);
#pragma GCC unroll 8
  for (size_t i = 1; i <= Dimensions; ++i) {
    const auto rounded = hn::BitCast(tag, scaled(Dimensions - i) - hn::Set(floats, 0.5F) + hn::Set(floats, 0x1.8p23F));
    const auto biased = hn::And(rounded, hn::Set(tag, 0x7FFFFF));
    const auto level = hn::Min(hn::Max(biased, hn::Set(tag, kZero)), hn::Set(tag, kZero + top_level(Dimensions)));
    point = hn::Or(hn::ShiftLeft<kWidth>(point), level);
  }
  return hn::And(point, hn::Set(tag, kZero - 1));
}

// A group of values in each lane. `weights` are for fitting the scale, and their square roots for choosing neighbours.
template <size_t Size>
struct GridGroup {
  LaneArray<float, Size> values;
  LaneArray<float, Size> weights;
  LaneArray<float, Size> root_weights;
};

template <size_t Dimensions, size_t Size, size_t Candidates>
class GridSweep {
 public:
  static constexpr size_t kPoints = Size / Dimensions;

  // Candidate c multiplies the values by `numerators[c] / peak`. The numerators must be positive and ascending.
  HWY_NOINLINE GridSweep(const Grid& grid, const GridGroup<Size>& group, const float* numerators, Floats peak)
      : grid_(grid), group_(group) {
    prepare_lines(splat(numerators[0]) / peak, splat(numerators[Candidates - 1]) / peak);
    round_all(numerators, peak);
    list_runs();
    for (size_t queue = 1; queue < kQueues; ++queue) move_runs({queues_[queue], queue_sizes_[queue]});
    for (size_t lane = 0; lane < kLanes; ++lane) correlate_lane(lane);
  }

  // Offers each candidate to `best` in turn, and returns the last one that it took in each lane, or -1.
  HWY_INLINE Ints offer_to(BestScale& best) const {
    Ints chosen = ints(-1);
    for (size_t first = 0; first < Candidates; first += 4) {
      Floats products[4];
      Floats squares[4];
      load_quad(&products_[0][first], sizeof products_[0], products);
      load_quad(&squares_[0][first], sizeof squares_[0], squares);
      for (size_t k = 0; k < 4 && first + k < Candidates; ++k)
        chosen = choose(best.offer({products[k], squares[k]}), ints(static_cast<int>(first + k)), chosen);
    }
    return chosen;
  }

  // Returns a candidate's point i, which is on the grid.
  HWY_INLINE int32_t point(size_t i, size_t lane, size_t candidate) const {
    return points_[(i * kLanes + lane) * kStride + candidate];
  }

 private:
  static constexpr size_t kWindows = (Candidates + kNarrowLanes - 1) / kNarrowLanes;
  static constexpr size_t kStride = 32;
  static constexpr size_t kRows = kPoints * kLanes;  // Row i * kLanes + lane has point i of that lane's group.
  static constexpr size_t kMostRuns = kRows * kWindows * kNarrowLanes;
  // Runs are queued by the length of their lists, so that the loops over the lists are predictable. The first queue has
  // the runs that are on the grid, and the last has all the long lists.
  static constexpr size_t kQueues = 5;
  static_assert(Candidates <= kStride);

  // A run is its point, with its window's position in `points_` above that.
  static HWY_INLINE int32_t point_of(int32_t run) { return run & 0xFFFF; }
  static HWY_INLINE size_t position_of(int32_t run) { return static_cast<size_t>(run) >> 16; }

  struct Lines {
    HWY_ALIGN float slopes[Grid::kMostNeighbours];
    HWY_ALIGN float intercepts[Grid::kMostNeighbours];
  };

  // Each line is raised by a floor of at least the sum of w * (s - x)^2 / 4s, for every candidate s. That makes all
  // scores positive, so that they compare as integers. No term of a score or of ggml's error is more than a few times
  // floor + score, so that sum also bounds the rounding errors. kTiny does the same for underflows.
  HWY_INLINE void prepare_lines(Floats least_multiplier, Floats largest_multiplier) {
    constexpr float kTiny = 0x1p-100F;
    const Floats largest_scale = splat(1) / least_multiplier;
    for (size_t point = 0; point < kPoints; ++point) {
      Floats weight = splat(0);
      Floats square = splat(kTiny);
      for (size_t i = point * Dimensions; i < (point + 1) * Dimensions; ++i) {
        const Floats value = group_.values.load(i);
        const Floats product = group_.root_weights.load(i) * value;
        root_products_.store(i, product);
        weighted_values_.store(i, group_.weights.load(i) * value);
        weight = weight + group_.root_weights.load(i);
        square = square + product * value;
      }
      floors_.store(point, (weight * largest_scale + square * largest_multiplier) * splat(0.51F) + splat(kTiny));
    }
  }

  HWY_INLINE void round_all(const float* numerators, Floats peak) {
    LaneArray<float, 1> peaks;
    peaks.store(0, peak);
    HWY_ALIGN float padded[kStride];
    std::fill(std::copy_n(numerators, Candidates, padded), std::end(padded), numerators[Candidates - 1]);
    for (size_t lane = 0; lane < kLanes; ++lane) {
      for (size_t first = 0; first < Candidates; first += kNarrowLanes) {
        const NarrowFloats multiplier = hn::Load(kNarrowFloats, padded + first) / narrow(peaks(0, lane));
        hn::Store(narrow(1) / multiplier, kNarrowFloats, &scales_[lane][first]);
        const NarrowFloats half = multiplier * narrow(0.5F);
        for (size_t point = 0; point < kPoints; ++point) {
          const float* values = &group_.values(point * Dimensions, lane);
          const auto scaled = [&](size_t i) HWY_ATTR { return half * narrow(values[i * kLanes]); };
          hn::Store(round_to_point<Dimensions>(scaled), kNarrowInts,
                    &points_[(point * kLanes + lane) * kStride + first]);
        }
      }
    }
  }

  HWY_INLINE void list_runs() {
    int32_t runs[kMostRuns + kNarrowLanes];
    size_t count = 0;
    const auto is_last = hn::Not(hn::FirstN(kNarrowInts, kNarrowLanes - 1));
    const auto to_next = hn::IndicesFromVec(kNarrowInts, hn::IfThenZeroElse(is_last, hn::Iota(kNarrowInts, 1)));
    for (size_t row = 0; row < kRows; ++row) {
      for (size_t position = row * kStride; position < row * kStride + Candidates; position += kNarrowLanes) {
        const NarrowInts points = hn::Load(kNarrowInts, points_ + position);
        const auto ends_run = hn::Or(is_last, points != hn::TableLookupLanes(points, to_next));
        const NarrowInts own = hn::Or(points, narrow_ints(static_cast<int>(position << 16)));
        count += hn::CompressStore(own, ends_run, kNarrowInts, runs + count);
      }
    }
    for (const int32_t run : std::span(runs, count)) {
      const size_t queue = std::min(grid_.chunks(point_of(run)), kQueues - 1);
      queues_[queue][queue_sizes_[queue]++] = run;
    }
  }

  // The lines of each run are computed a step ahead, which hides their latency.
  HWY_NOINLINE void move_runs(std::span<const int32_t> runs) {
    Lines lines[2];
    for (size_t k = 0; k <= runs.size(); ++k) {
      if (k < runs.size()) compute_lines(runs[k], lines[k % 2]);
      if (k > 0) move_run(runs[k - 1], lines[(k - 1) % 2]);
    }
  }

  static HWY_INLINE size_t first_value_of(size_t row) { return row / kLanes * kLanes * Dimensions + row % kLanes; }

  HWY_INLINE void compute_lines(int32_t run, Lines& lines) const {
    const std::span<const uint16_t> neighbours = grid_.neighbours(point_of(run));
    const size_t row = position_of(run) / kStride;
    const float* weights = group_.root_weights.items + first_value_of(row);
    const float* products = root_products_.items + first_value_of(row);
    for (size_t first = 0; first < neighbours.size(); first += kNarrowLanes) {
      const NarrowInts points = load_points(&neighbours[first]);
      NarrowFloats slope = narrow(0);
      NarrowFloats intercept = narrow(floors_.items[row]);
#pragma GCC unroll 8
      for (size_t i = 0; i < Dimensions; ++i) {
        const NarrowFloats level = level_of<Dimensions>(points, i);
        slope = hn::MulAdd(narrow(weights[i * kLanes]), hn::MulAdd(level, level, level), slope);
        intercept = hn::NegMulAdd(narrow(products[i * kLanes]), level, intercept);
      }
      hn::Store(slope, kNarrowFloats, lines.slopes + first);
      hn::Store(hn::IfThenElse(is_padding(points), narrow(std::numeric_limits<float>::max()), intercept), kNarrowFloats,
                lines.intercepts + first);
    }
  }

  HWY_INLINE void move_run(int32_t run, const Lines& lines) {
    const std::span<const uint16_t> neighbours = grid_.neighbours(point_of(run));
    const size_t position = position_of(run);
    const size_t row = position / kStride;
    const NarrowFloats scale = hn::Load(kNarrowFloats, &scales_[row % kLanes][position % kStride]);

    // A score's lowest bits are replaced by the lane that holds its neighbour.
    const NarrowInts lane_bits = narrow_ints(kNarrowLanes - 1);
    NarrowInts best = hn::BitCast(kNarrowInts, narrow(std::numeric_limits<float>::max()));
    NarrowInts second = best;
    NarrowInts winner = narrow_ints(0);
    for (size_t first = 0; first < neighbours.size(); first += kNarrowLanes) {
      const NarrowInts before = best;
#pragma GCC unroll 8
      for (size_t k = 0; k < kNarrowLanes; ++k) {
        const NarrowFloats line =
            hn::MulAdd(scale, narrow(lines.slopes[first + k]), narrow(lines.intercepts[first + k]));
        const NarrowInts score =
            hn::Or(hn::AndNot(lane_bits, hn::BitCast(kNarrowInts, line)), narrow_ints(static_cast<int>(k)));
        second = hn::Min(second, hn::Max(best, score));
        best = hn::Min(best, score);
      }
      const auto lanes = hn::IndicesFromVec(kNarrowInts, hn::And(best, lane_bits));
      winner = hn::IfThenElse(best == before, winner, hn::TableLookupLanes(load_points(&neighbours[first]), lanes));
    }

    const NarrowFloats least = hn::BitCast(kNarrowFloats, best);
    const NarrowFloats bound = hn::MulAdd(least + narrow(floors_.items[row]), narrow(0x1p-16F), least);
    const auto is_clear = hn::RebindMask(kNarrowInts, hn::BitCast(kNarrowFloats, second) > bound);
    const NarrowInts points = hn::Load(kNarrowInts, points_ + position);
    const auto in_run = points == narrow_ints(point_of(run));
    hn::Store(hn::IfThenElse(hn::And(in_run, is_clear), winner, points), kNarrowInts, points_ + position);
    if (HWY_UNLIKELY(!hn::AllFalse(kNarrowInts, hn::AndNot(is_clear, in_run)))) move_exactly(run);
  }

  // Moves the points of a run that its scores could not decide.
  HWY_NOINLINE void move_exactly(int32_t run) {
    const size_t row = position_of(run) / kStride;
    for (size_t at = position_of(run); at < position_of(run) + kNarrowLanes; ++at) {
      if (points_[at] != point_of(run)) continue;
      points_[at] = best_neighbour<Dimensions>(grid_, points_[at], group_.values.items + first_value_of(row),
                                               group_.root_weights.items + first_value_of(row),
                                               scales_[row % kLanes][at % kStride], kOddNumbers);
    }
  }

  HWY_INLINE void correlate_lane(size_t lane) {
    NarrowFloats products[kWindows];
    NarrowFloats squares[kWindows];
    for (size_t window = 0; window < kWindows; ++window) products[window] = squares[window] = narrow(0);
#pragma GCC unroll 1
    for (size_t point = 0; point < kPoints; ++point) {
      const int32_t* row = &points_[(point * kLanes + lane) * kStride];
#pragma GCC unroll 8
      for (size_t i = 0; i < Dimensions; ++i) {
        const NarrowFloats weight = narrow(group_.weights(point * Dimensions + i, lane));
        const NarrowFloats weighted_value = narrow(weighted_values_(point * Dimensions + i, lane));
#pragma GCC unroll 8
        for (size_t window = 0; window < kWindows; ++window) {
          const NarrowFloats level = level_of<Dimensions>(hn::Load(kNarrowInts, row + window * kNarrowLanes), i);
          const NarrowFloats number = hn::MulAdd(level, narrow(2), narrow(1));
          products[window] = products[window] + weighted_value * number;
          squares[window] = squares[window] + weight * number * number;
        }
      }
    }
    for (size_t window = 0; window < kWindows; ++window) {
      hn::Store(products[window], kNarrowFloats, &products_[lane][window * kNarrowLanes]);
      hn::Store(squares[window], kNarrowFloats, &squares_[lane][window * kNarrowLanes]);
    }
  }

  const Grid& grid_;
  const GridGroup<Size>& group_;
  LaneArray<float, Size> weighted_values_;
  LaneArray<float, Size> root_products_;  // Each value times the square root of its weight.
  LaneArray<float, kPoints> floors_;
  HWY_ALIGN float scales_[kLanes][kStride];
  HWY_ALIGN int32_t points_[kRows * kStride];
  HWY_ALIGN float products_[kLanes][kStride];
  HWY_ALIGN float squares_[kLanes][kStride];
  int32_t queues_[kQueues][kMostRuns];
  size_t queue_sizes_[kQueues] = {};
};

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
