// Chooses the 16 SFP values (centres) that stand for an NUQ group of 256 values with nearly the least squared error.
//
// This is k-means in one dimension, where each cluster is a run of the sorted values, so dynamic programming solves it.
// 1. `gather_bins` sorts the values into cells by sign, exponent and 4 bits of mantissa. Every midpoint between two SFP
//    values is a border between cells. Each occupied cell becomes a bin, whose values stay together in step 2.
//    `merge_bins` leaves at most 96 bins.
// 2. `compute_run_costs` gives each run of bins a cost: its squared error around the SFP value nearest its mean, so the
//    search allows for the rounding of the centres. `solve` and `backtrack` find the cheapest cut into 16 runs.
// 3. Up to two rounds of Lloyd's algorithm follow: `assign` gives each value its nearest centre, and `recentre` moves
//    each centre to the SFP value nearest its values' mean.
//
// Each SIMD lane handles the runs from one starting bin, and sums across lanes are scalar, so all targets agree.
#if defined(FERRY_ENCODINGS_SBS_CLUSTERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_ENCODINGS_SBS_CLUSTERS_INL_H
#undef FERRY_ENCODINGS_SBS_CLUSTERS_INL_H
#else
#define FERRY_ENCODINGS_SBS_CLUSTERS_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "encodings/sbs.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

constexpr size_t kGroupValues = 256;
constexpr size_t kCentres = 16;

// Rounds to the nearest SFP value, with ties away from zero. The magnitude must round to at most kLargestSfp.
HWY_INLINE Floats nearest_sfp(Floats value) {
  const Floats magnitude = hn::Abs(value);
  const Ints half_step = choose(magnitude < splat(0x1p-7F), ints(1 << 20), ints(1 << 19));
  const Floats rounded = from_bits(hn::And(bits_of(magnitude) + half_step, hn::Neg(half_step + half_step)));
  const Floats signed_value = hn::CopySignToAbs(hn::Max(rounded, splat(kSmallestSfp)), value);
  return hn::IfThenZeroElse(magnitude < splat(kSmallestSfp / 2), signed_value);
}

// This class is too large for the stack, and needs an alignment of 64.
class Clustering {
 public:
  // Clusters from 1 to kGroupValues values, which must lie within SFP's range.
  void run(const float* values, size_t count) {
    count_ = count;
    std::fill(std::copy_n(values, count, values_), std::end(values_), values[0]);
    gather_bins();
    if (bins_ > kMostBins) merge_bins();
    if (bins_ > kCentres) {
      const size_t longest = compute_run_costs();
      solve(longest);
      backtrack(longest);
    } else {
      for (size_t k = 0; k < kCentres; ++k) centres_[k] = means_[std::min(k, bins_ - 1)];
    }
    round_centres();
    assign();
    for (int round = 0; round < kMostRefinements && recentre(); ++round) assign();
  }

  // Returns the centres in ascending order. `indexes` gives each value's centre.
  const float* centres() const { return centres_; }
  const int32_t* indexes() const { return indexes_; }

 private:
  static constexpr int kCellShift = 19;
  static constexpr int kLowestCell = (127 - 24) << 4;  // Magnitudes up to this cell all go to the cell of zero.
  static constexpr int kZeroCell = (128 << 4) - kLowestCell;
  static constexpr size_t kCells = 2 * kZeroCell + 32;
  static constexpr size_t kMostBins = 96;
  static constexpr size_t kRow = kMostBins + 16;  // A row has room for a vector to overhang its end.
  static constexpr int kMostRefinements = 2;

  void gather_bins() {
    for (size_t i = 0; i < kGroupValues; i += kLanes) {
      const Floats values = hn::Load(kFloats, values_ + i);
      const Ints distance = hn::Max(hn::ShiftRight<kCellShift>(bits_of(hn::Abs(values))) - ints(kLowestCell), ints(0));
      hn::Store(ints(kZeroCell) + choose(values < splat(0), hn::Neg(distance), distance), kInts, indexes_ + i);
    }
    uint64_t occupied[(kCells + 63) / 64] = {};
    for (size_t i = 0; i < count_; ++i) {
      const auto cell = static_cast<uint32_t>(indexes_[i]);
      cells_[cell].count += 1;
      cells_[cell].sum += values_[i];
      occupied[cell / 64] |= uint64_t{1} << cell % 64;
    }
    size_t bins = 0;
    for (size_t word = 0; word < std::size(occupied); ++word) {
      for (uint64_t bits = occupied[word]; bits != 0; bits &= bits - 1) {
        const Tally cell = std::exchange(cells_[64 * word + static_cast<size_t>(std::countr_zero(bits))], {});
        counts_[bins] = cell.count;
        sums_[bins++] = cell.sum;
      }
    }
    set_bins(bins);
  }

  // Computes the bins' means, and appends empty bins, so a run past the last bin costs the same as one that ends there.
  void set_bins(size_t bins) {
    bins_ = bins;
    for (size_t i = 0; i < bins; ++i) means_[i] = sums_[i] / counts_[i];
    std::fill_n(counts_ + bins, kRow, 0.0F);
    std::fill_n(means_ + bins, kRow, 0.0F);
  }

  // Reduces the number of bins to kMostBins. Cells near zero are needlessly narrow, so this lays a uniform grid over
  // the values, and merges the bins whose means share a grid interval. The spacing is the smallest power of two that
  // merges enough bins. Empty intervals use up no bins, so an outlier does not make the grid coarser.
  void merge_bins() {
    uint8_t levels[kGroupValues];  // The level of the coarsest grid that separates each bin from the previous bin.
    size_t borders[33] = {};
    const auto place = [&](size_t i) { return static_cast<uint32_t>(static_cast<int32_t>(means_[i] * 0x1p30F)); };
    for (size_t i = 1; i < bins_; ++i) {
      levels[i] = static_cast<uint8_t>(std::bit_width(place(i - 1) ^ place(i)));
      ++borders[levels[i]];
    }
    size_t surplus = bins_ - kMostBins;
    uint8_t level = 0;
    for (; borders[level] < surplus; ++level) surplus -= borders[level];

    // All borders below `level` are removed, and so are `surplus` evenly spread borders of that level.
    size_t last = 0;
    size_t owed = 0;
    for (size_t i = 1; i < bins_; ++i) {
      owed += levels[i] == level ? surplus : 0;
      const bool due = owed >= borders[level];
      owed -= due ? borders[level] : 0;
      const bool joins = levels[i] < level || due;
      const float count = counts_[i] + counts_[last] * static_cast<float>(joins);
      const float sum = sums_[i] + sums_[last] * static_cast<float>(joins);
      last += joins ? 0 : 1;
      counts_[last] = count;
      sums_[last] = sum;
    }
    set_bins(last + 1);
  }

  // Sets costs_[length - 1][start] to the squared error of the run of `length` bins from `start`. The error within each
  // bin is omitted, since it is the same for every partition. Returns the longest run that `solve` should try. As a
  // heuristic, lengths stop growing once every run costs at least a quarter of the total cost of an even partition.
  size_t compute_run_costs() {
    // These hold each run's count, and the sums of its distances and squared distances from its first bin's mean.
    // Prefix sums over all bins would lose their precision if the group had an outlier.
    HWY_ALIGN float counts[kRow] = {};
    HWY_ALIGN float sums[kRow] = {};
    HWY_ALIGN float squares[kRow] = {};
    const size_t even_length = (bins_ + kCentres - 1) / kCentres;
    float bound = HUGE_VALF;
    for (size_t length = 1;; ++length) {
      Floats cheapest = splat(HUGE_VALF);
      for (size_t start = 0; start < bins_; start += kLanes) {
        const Floats origin = hn::Load(kFloats, means_ + start);
        const Floats weight = hn::LoadU(kFloats, counts_ + start + length - 1);
        const Floats distance = hn::LoadU(kFloats, means_ + start + length - 1) - origin;
        const Floats count = hn::Load(kFloats, counts + start) + weight;
        const Floats sum = hn::Load(kFloats, sums + start) + weight * distance;
        const Floats square = hn::Load(kFloats, squares + start) + weight * distance * distance;
        hn::Store(count, kFloats, counts + start);
        hn::Store(sum, kFloats, sums + start);
        hn::Store(square, kFloats, squares + start);

        const Floats centre = nearest_sfp(origin + sum / hn::Max(count, splat(1))) - origin;
        const Floats cost = square + centre * (centre * count - sum - sum);
        hn::Store(cost, kFloats, costs_[length - 1] + start);
        cheapest = hn::Min(cheapest, choose(weight > splat(0), cost, cheapest));
      }
      if (length == even_length) {
        bound = 0;
        for (size_t start = 0; start < bins_; start += length) bound += costs_[length - 1][start];
      }
      const bool too_long = length > even_length && hn::AllTrue(kFloats, cheapest >= splat(bound / 4));
      if (too_long || length == bins_) return length;
    }
  }

  // Fills least_[k][start], the least cost of cutting the bins from `start` into at most k runs. It is 0 past the end.
  void solve(size_t longest) {
    std::fill_n(least_[0], bins_, HUGE_VALF);
    std::fill_n(least_[0] + bins_, longest + kStride, 0.0F);
    for (size_t runs = 1; runs < kCentres; ++runs) {
      const float* rest = least_[runs - 1];
      float* least = least_[runs];
      // No run is longer than `longest`. So the bins after a start below `first` do not fit in `runs` runs, and the
      // bins before a start from `end` on do not fit in the other runs.
      const size_t first = (bins_ - std::min(bins_, runs * longest)) / kStride * kStride;
      const size_t end = std::min(bins_, (kCentres - runs) * longest + 1);
      std::fill_n(least, bins_, HUGE_VALF);
      for (size_t start = first; start < end; start += kStride) {
        Floats best[kStride / kLanes];
        for (Floats& own : best) own = splat(HUGE_VALF);
        for (size_t length = 1; length <= longest; ++length) {
#pragma GCC unroll 4
          for (size_t v = 0; v < std::size(best); ++v) {
            const size_t at = start + v * kLanes;
            best[v] =
                hn::Min(best[v], hn::Load(kFloats, costs_[length - 1] + at) + hn::LoadU(kFloats, rest + at + length));
          }
        }
        for (size_t v = 0; v < std::size(best); ++v) hn::Store(best[v], kFloats, least + start + v * kLanes);
      }
      std::fill_n(least + bins_, longest + kStride, 0.0F);
    }
  }

  // Follows the best cut, and leaves the mean of each run in centres_.
  void backtrack(size_t longest) {
    size_t start = 0;
    for (size_t k = 0; k < kCentres; ++k) {
      if (start >= bins_) {
        centres_[k] = centres_[k - 1];
        continue;
      }
      const float* rest = least_[kCentres - 1 - k] + start;
      uint64_t best = ~uint64_t{0};  // A cost's bits, which sort as the cost does, and a length in the low 32 bits.
      for (size_t length = 1; length <= longest; ++length) {
        const float total = std::abs(costs_[length - 1][start] + rest[length]);
        best = std::min(best, uint64_t{std::bit_cast<uint32_t>(total)} << 32 | length);
      }
      Tally run;
      for (const size_t end = std::min(bins_, start + static_cast<uint32_t>(best)); start < end; ++start) {
        run.count += counts_[start];
        run.sum += sums_[start];
      }
      centres_[k] = run.sum / run.count;
    }
  }

  void round_centres() {
    for (size_t k = 0; k < kCentres; k += kLanes)
      hn::Store(nearest_sfp(hn::Load(kFloats, centres_ + k)), kFloats, centres_ + k);
  }

  void assign() {
    Floats borders[kCentres - 1];
    for (size_t k = 0; k + 1 < kCentres; ++k) borders[k] = splat((centres_[k] + centres_[k + 1]) / 2);
    for (size_t i = 0; i < kGroupValues; i += kLanes) {
      const Floats values = hn::Load(kFloats, values_ + i);
      Ints index = ints(0);
      for (const Floats border : borders) index = index - minus_one_if(values > border);
      hn::Store(index, kInts, indexes_ + i);
    }
  }

  // Moves each centre to the SFP value nearest its values' mean, and returns whether any centre moved.
  bool recentre() {
    Tally clusters[kCentres];
    for (size_t i = 0; i < count_; ++i) {
      clusters[indexes_[i]].count += 1;
      clusters[indexes_[i]].sum += values_[i];
    }
    float before[kCentres];
    std::copy_n(centres_, kCentres, before);
    for (size_t k = 0; k < kCentres; ++k) {
      if (clusters[k].count != 0) centres_[k] = clusters[k].sum / clusters[k].count;
    }
    round_centres();
    if (std::equal(before, before + kCentres, centres_)) return false;
    std::sort(centres_, centres_ + kCentres);
    return true;
  }

  struct Tally {
    float count = 0;
    float sum = 0;
  };
  static constexpr size_t kStride = 16;  // `solve` handles this many starts at a time.

  alignas(64) float values_[kGroupValues];
  alignas(64) int32_t indexes_[kGroupValues];
  alignas(64) float centres_[kCentres];
  alignas(64) float counts_[kGroupValues + kRow];
  alignas(64) float sums_[kGroupValues];
  alignas(64) float means_[kGroupValues + kRow];
  alignas(64) float least_[kCentres][2 * kRow];
  alignas(64) float costs_[kMostBins][kRow] = {};
  Tally cells_[kCells];  // Every cell is empty between calls of `run`.
  size_t count_ = 0;
  size_t bins_ = 0;
};

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
