// Moves the points of a sweep (grid_sweep-inl.h) that are off the grid to their best neighbours. This is most of ggml's
// time in IQ2 and IQ3, and three short cuts avoid most of it:
//
// - Consecutive candidate scales mostly round to the same point. Such a *run* of candidates shares one list.
// - Only the list's contenders are tried (see grid.h).
// - A neighbour with levels l has the error E = sum of w * (s * (2 * l + 1) - x)^2 under the scale s. Apart from what
//   all neighbours have in common, E / 4s is a line in s, with the slope sum of w * l * (l + 1) and the intercept
//   -(sum of w * x * l). The lines are computed once for a run, with a neighbour in each lane. Then one multiply-add
//   gives a neighbour's *score* under a vector of candidates.
//
// Scores are not rounded as ggml's errors are. So a neighbour wins only if it leads by more than rounding can explain,
// and otherwise the point is left *undecided*, for the caller to repeat ggml's own arithmetic. That is rare, and makes
// the result ggml's on every target, whether or not it fuses multiply-adds.
#if defined(FERRY_KERNELS_GRID_RUNS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_KERNELS_GRID_RUNS_INL_H
#undef FERRY_KERNELS_GRID_RUNS_INL_H
#else
#define FERRY_KERNELS_GRID_RUNS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

#include "kernels/neighbours-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

// The points of a group in each lane, under each candidate. Point i of lane k is in row i * kLanes + k, and `position`
// is row * kStride + candidate.
template <size_t Dimensions, size_t Size>
struct SweptPoints {
  static constexpr size_t kRows = Size / Dimensions * kLanes;
  static constexpr size_t kStride = 32;

  size_t candidates;  // This is below kStride.
  HWY_ALIGN int32_t points[kRows * kStride + kNarrowLanes];
  HWY_ALIGN float scales[kLanes * kStride + kNarrowLanes] = {};  // These have one row for each lane.
  LaneArray<int32_t, Size / Dimensions> starts;  // A bit for each candidate, which is set if a run starts there.

  LaneArray<float, Size> weights;
  LaneArray<float, Size> weighted_values;
  // A point's lines are raised by its floor, which is at least the common term that they leave out: the sum of
  // w * (s - x)^2 / 4s, under any candidate. That makes the scores positive, so that they compare as integers. And no
  // term of a score, or of ggml's error, is more than a few times floor + score, so the rounding errors of two
  // neighbours stay below 2^-16 of that sum.
  LaneArray<float, Size / Dimensions> floors;

  HWY_INLINE const float* scales_at(size_t position) const { return scales + position % (kLanes * kStride); }

  // Returns where a row's first value is in a LaneArray.
  static HWY_INLINE size_t first_value_of(size_t row) { return row / kLanes * kLanes * Dimensions + row % kLanes; }
};

template <size_t Dimensions, size_t Size>
class RunMover {
 public:
  using Swept = SweptPoints<Dimensions, Size>;

  struct Run {
    Grid::List contenders;
    uint16_t position;
    uint8_t length;
    uint8_t queue;

    size_t row() const { return position / Swept::kStride; }
  };

  // Moves the points. An undecided one becomes -1, as does Grid::not_a_point.
  HWY_NOINLINE RunMover(const Grid& grid, Swept& swept) : grid_(grid), swept_(swept) {
    queue_runs();
    for (size_t queue = 2; queue < kQueues; ++queue) {
      if (queue < 4) {
        move_runs<4>(queues_[queue]);
      } else if (queue < 6) {
        move_runs<8>(queues_[queue]);
      } else {
        move_runs<0>(queues_[queue]);
      }
    }
  }

  // Calls `decide` with the position of each undecided point.
  template <class Decide>
  HWY_INLINE void for_each_undecided(Decide decide) const {
    for (const uint16_t index : std::span(undecided_, undecided_count_)) {
      const Run& run = runs_[index];
      for (size_t position = run.position; position < size_t{run.position} + run.length; ++position) {
        if (swept_.points[position] < 0) decide(position);
      }
    }
  }

 private:
  static constexpr size_t kMostRuns = Swept::kRows * Swept::kStride;

  // Runs are queued by their length and that of their lists, so that the loops over both are predictable. Queues 0 and
  // 1 have the runs that are on the grid, 2 and 3 those with up to four contenders, 4 and 5 up to eight, and so on. The
  // odd queues have the runs that are longer than a vector. A queue is a list that is linked through `next_runs_`.
  static constexpr size_t kQueues = 10;
  static constexpr uint16_t kNoRun = 0xFFFF;

  static HWY_INLINE uint8_t queue_of(size_t contenders, size_t length) {
    return static_cast<uint8_t>(std::min<size_t>(contenders + 3, 16) / 4 * 2 + (length > kNarrowLanes ? 1 : 0));
  }

  // Writes the position at which each run starts, and returns how many there are. A row's positions are written eight
  // at a time and the excess is overwritten, which avoids a mispredicted branch.
  HWY_INLINE size_t list_starts(uint16_t* positions) const {
    size_t count = 0;
    for (size_t row = 0; row < Swept::kRows; ++row) {
      uint64_t starts = static_cast<uint32_t>(swept_.starts.items[row]);
      size_t next = count;
      count += hwy::PopCount(starts);
      starts |= uint64_t{0xFF} << Swept::kStride;  // These bits stand for the excess, and keep `starts` nonzero.
      do {
#pragma GCC unroll 8
        for (size_t k = 0; k < 8; ++k, starts &= starts - 1)
          positions[next++] = static_cast<uint16_t>(row * Swept::kStride + hwy::Num0BitsBelowLS1Bit_Nonzero64(starts));
      } while (next < count);
    }
    return count;
  }

  HWY_INLINE void queue_runs() {
    uint16_t positions[kMostRuns + 8];
    const size_t count = list_starts(positions);
    positions[count] = kMostRuns;
    for (size_t k = 0; k < count; ++k) {
      const size_t position = positions[k];
      const size_t length = std::min(positions[k + 1] - position, swept_.candidates - position % Swept::kStride);
      const Grid::List list = grid_.contenders(swept_.points[position]);
      runs_[k] = {list, positions[k], static_cast<uint8_t>(length), queue_of(list.size(), length)};
    }
    std::ranges::fill(queues_, kNoRun);
    for (size_t k = 0; k < count; ++k) next_runs_[k] = std::exchange(queues_[runs_[k].queue], static_cast<uint16_t>(k));
  }

  struct Lines {
    HWY_ALIGN float slopes[Grid::kMostNeighbours];
    HWY_ALIGN float intercepts[Grid::kMostNeighbours];
  };

  // Moves the runs of a queue. Unless `Most` is 0, no list is longer than that. Each run's lines are computed a step
  // ahead, which hides their latency.
  template <size_t Most>
  HWY_NOINLINE void move_runs(uint16_t run) {
    const auto list_of = [this](uint16_t index) {
      const std::span<const uint16_t> own = grid_[runs_[index].contenders];
      return std::span(own.data(), Most == 0 ? own.size() : Most);
    };
    Lines buffers[2];
    Lines* lines = &buffers[0];
    Lines* next_lines = &buffers[1];
    if (run != kNoRun) compute_lines(runs_[run].row(), list_of(run), *lines);
    while (run != kNoRun) {
      const uint16_t next = next_runs_[run];
      if (next != kNoRun) compute_lines(runs_[next].row(), list_of(next), *next_lines);
      if (HWY_UNLIKELY(!move_run(runs_[run], list_of(run), *lines))) undecided_[undecided_count_++] = run;
      std::swap(lines, next_lines);
      run = next;
    }
  }

  HWY_INLINE void compute_lines(size_t row, std::span<const uint16_t> neighbours, Lines& lines) const {
    const float* weights = swept_.weights.items + Swept::first_value_of(row);
    const float* weighted_values = swept_.weighted_values.items + Swept::first_value_of(row);
    size_t first = 0;
    do {
      const NarrowInts points = load_points(neighbours.data() + first);
      NarrowFloats slope = narrow(0);
      NarrowFloats intercept = hn::IfThenElse(is_padding(points), narrow(std::numeric_limits<float>::max()),
                                              narrow(swept_.floors.items[row]));
#pragma GCC unroll 8
      for (size_t i = 0; i < Dimensions; ++i) {
        const NarrowFloats level = level_of<Dimensions>(points, i);
        slope = hn::MulAdd(narrow(weights[i * kLanes]), hn::MulAdd(level, level, level), slope);
        intercept = hn::NegMulAdd(narrow(weighted_values[i * kLanes]), level, intercept);
      }
      hn::Store(slope, kNarrowFloats, lines.slopes + first);
      hn::Store(intercept, kNarrowFloats, lines.intercepts + first);
      first += kNarrowLanes;
    } while (first < neighbours.size());
  }

  // The two least scores under each candidate. A score's lowest bits say which lane holds its neighbour.
  struct Leaders {
    NarrowInts best;
    NarrowInts second;

    HWY_INLINE void add(const Leaders& other) {
      second = hn::Min(hn::Min(second, other.second), hn::Max(best, other.best));
      best = hn::Min(best, other.best);
    }

    HWY_INLINE NarrowInts winner_among(const uint16_t* neighbours) const {
      const auto lanes = hn::IndicesFromVec(kNarrowInts, hn::And(best, narrow_ints(kNarrowLanes - 1)));
      return hn::TableLookupLanes(load_points(neighbours), lanes);
    }
  };

  // Scores the neighbours in lanes `lane` to `lane + 3` of the vector that starts at `first`.
  static HWY_INLINE Leaders score_four(const Lines& lines, size_t first, size_t lane, NarrowFloats scale) {
    NarrowInts scores[4];
    for (size_t k = 0; k < 4; ++k) {
      const size_t at = first + lane + k;
      const NarrowFloats line = hn::MulAdd(scale, narrow(lines.slopes[at]), narrow(lines.intercepts[at]));
      scores[k] = hn::Or(hn::AndNot(narrow_ints(kNarrowLanes - 1), hn::BitCast(kNarrowInts, line)),
                         narrow_ints(static_cast<int>(lane + k)));
    }
    Leaders leaders{hn::Min(scores[0], scores[1]), hn::Max(scores[0], scores[1])};
    leaders.add({hn::Min(scores[2], scores[3]), hn::Max(scores[2], scores[3])});
    return leaders;
  }

  static HWY_INLINE Leaders score_vector(const Lines& lines, size_t first, size_t count, NarrowFloats scale) {
    Leaders leaders = score_four(lines, first, 0, scale);
    if (kNarrowLanes > 4 && first + 4 < count) leaders.add(score_four(lines, first, 4, scale));
    return leaders;
  }

  // Returns false if it leaves any of the run's points undecided.
  HWY_INLINE bool move_run(Run run, std::span<const uint16_t> neighbours, const Lines& lines) {
    const NarrowFloats floor = narrow(swept_.floors.items[run.row()]);
    bool is_decided = true;
    size_t done = 0;
    do {
      const NarrowFloats scale = hn::LoadU(kNarrowFloats, swept_.scales_at(run.position) + done);
      Leaders leaders = score_vector(lines, 0, neighbours.size(), scale);
      NarrowInts winner = leaders.winner_among(neighbours.data());
      for (size_t first = kNarrowLanes; first < neighbours.size(); first += kNarrowLanes) {
        const Leaders own = score_vector(lines, first, neighbours.size(), scale);
        winner = hn::IfThenElse(own.best < leaders.best, own.winner_among(&neighbours[first]), winner);
        leaders.add(own);
      }

      const NarrowFloats bound =
          hn::MulAdd(hn::BitCast(kNarrowFloats, leaders.best), narrow(1 + 0x1p-16F), floor * narrow(0x1p-16F));
      const auto is_close = hn::RebindMask(kNarrowInts, hn::Not(hn::BitCast(kNarrowFloats, leaders.second) > bound));
      winner = hn::Or(winner, hn::VecFromMask(kNarrowInts, is_close));
      const auto in_run = hn::FirstN(kNarrowInts, run.length - done);
      int32_t* points = swept_.points + run.position + done;
      hn::StoreU(hn::IfThenElse(in_run, winner, hn::LoadU(kNarrowInts, points)), kNarrowInts, points);
      is_decided &= hn::AllFalse(kNarrowInts, hn::And(is_close, in_run));
      done += kNarrowLanes;
    } while (done < run.length);
    return is_decided;
  }

  const Grid& grid_;
  Swept& swept_;
  Run runs_[kMostRuns];
  uint16_t next_runs_[kMostRuns];
  uint16_t queues_[kQueues];
  uint16_t undecided_[kMostRuns];
  size_t undecided_count_ = 0;
};

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
