// Chooses the 16 SFP values that stand for a group of NUQ with the least squared error.
//
// 1. The values fall into cells: a sign, an exponent and 4 bits of mantissa. That sorts them, and every border between
//    the nearest values of two SFP codes is a border of cells. The occupied cells become atoms, which are not split.
// 2. Dynamic programming finds the best way to cut the atoms into 16 runs. A run's cost is its error around the SFP
//    value nearest its mean, so the rounding of the centres is part of the search.
// 3. Each value takes its nearest centre, and each centre moves to the SFP value nearest its values' mean.
//
// A lane always works alone on one start of a run, and sums across lanes are scalar, so no result depends on the
// target.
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

// Ties go away from zero. For magnitudes that round to at most kLargestSfp.
HWY_INLINE Floats nearest_sfp(Floats value) {
  const Floats magnitude = hn::Abs(value);
  const Ints half_step = choose(magnitude < splat(0x1p-7F), ints(1 << 20), ints(1 << 19));
  const Floats rounded = from_bits(hn::And(bits_of(magnitude) + half_step, hn::Neg(half_step + half_step)));
  const Floats signed_value = hn::CopySignToAbs(hn::Max(rounded, splat(kSmallestSfp)), value);
  return hn::IfThenZeroElse(magnitude < splat(kSmallestSfp / 2), signed_value);
}

// Large, so it is not for the stack. It needs an alignment of 64.
class Clustering {
 public:
  // From 1 to kGroupValues values, within SFP's range.
  void run(const float* values, size_t count) {
    count_ = count;
    std::fill(std::copy_n(values, count, values_), std::end(values_), values[0]);
    gather_atoms();
    if (atoms_ > kMostAtoms) merge_atoms();
    if (atoms_ > kCentres) {
      const size_t longest = price_runs();
      solve(longest);
      trace(longest);
    } else {
      for (size_t k = 0; k < kCentres; ++k) centres_[k] = means_[std::min(k, atoms_ - 1)];
    }
    round_centres();
    assign();
    for (int round = 0; round < kMostRefinements && recentre(); ++round) assign();
  }

  // Ascending.
  const float* centres() const { return centres_; }
  const int32_t* indexes() const { return indexes_; }

 private:
  static constexpr int kCellShift = 19;
  static constexpr int kLowestCell = (127 - 24) << 4;  // All magnitudes up to this cell's share the cell of zero.
  static constexpr int kZeroCell = (128 << 4) - kLowestCell;
  static constexpr size_t kCells = 2 * kZeroCell + 32;
  static constexpr size_t kMostAtoms = 96;
  static constexpr size_t kRow = kMostAtoms + 16;  // With room for a vector to overhang.
  static constexpr int kMostRefinements = 2;

  void gather_atoms() {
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
    size_t atoms = 0;
    for (size_t word = 0; word < std::size(occupied); ++word) {
      for (uint64_t bits = occupied[word]; bits != 0; bits &= bits - 1) {
        const Tally cell = std::exchange(cells_[64 * word + static_cast<size_t>(std::countr_zero(bits))], {});
        counts_[atoms] = cell.count;
        sums_[atoms++] = cell.sum;
      }
    }
    set_atoms(atoms);
  }

  // Runs that reach past the last atom then cost as much as those that end at it.
  void set_atoms(size_t atoms) {
    atoms_ = atoms;
    for (size_t i = 0; i < atoms; ++i) means_[i] = sums_[i] / counts_[i];
    std::fill_n(counts_ + atoms, kRow, 0.0F);
    std::fill_n(means_ + atoms, kRow, 0.0F);
  }

  // Cells near zero are needlessly narrow. This keeps the borders of the finest even grid that leaves few enough atoms.
  // Empty stretches use none up, so an outlier does not coarsen the rest.
  void merge_atoms() {
    uint8_t levels[kGroupValues];  // Of the coarsest grid that parts an atom from the one before.
    size_t borders[33] = {};
    const auto place = [&](size_t i) { return static_cast<uint32_t>(static_cast<int32_t>(means_[i] * 0x1p30F)); };
    for (size_t i = 1; i < atoms_; ++i) {
      levels[i] = static_cast<uint8_t>(std::bit_width(place(i - 1) ^ place(i)));
      ++borders[levels[i]];
    }
    size_t surplus = atoms_ - kMostAtoms;
    uint8_t level = 0;
    for (; borders[level] < surplus; ++level) surplus -= borders[level];

    // Of that last level, `surplus` borders go, evenly spread.
    size_t last = 0;
    size_t owed = 0;
    for (size_t i = 1; i < atoms_; ++i) {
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
    set_atoms(last + 1);
  }

  // Fills costs_[length - 1][start], less the error within atoms, which no choice changes. Returns the longest run that
  // is worth trying: any longer one costs a quarter of what all 16 runs of an even cut do.
  size_t price_runs() {
    // Sums of distances from the run's first atom, which unlike prefix sums keep their precision beside an outlier.
    HWY_ALIGN float counts[kRow] = {};
    HWY_ALIGN float sums[kRow] = {};
    HWY_ALIGN float squares[kRow] = {};
    const size_t even_length = (atoms_ + kCentres - 1) / kCentres;
    float bound = HUGE_VALF;
    for (size_t length = 1;; ++length) {
      Floats cheapest = splat(HUGE_VALF);
      for (size_t start = 0; start < atoms_; start += kLanes) {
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
        for (size_t start = 0; start < atoms_; start += length) bound += costs_[length - 1][start];
      }
      const bool too_long = length > even_length && hn::AllTrue(kFloats, cheapest >= splat(bound / 4));
      if (too_long || length == atoms_) return length;
    }
  }

  // Fills least_[k][start], the least cost of the atoms from `start` in at most k runs. Past the last atom it is 0.
  void solve(size_t longest) {
    std::fill_n(least_[0], atoms_, HUGE_VALF);
    std::fill_n(least_[0] + atoms_, longest + kStride, 0.0F);
    for (size_t runs = 1; runs < kCentres; ++runs) {
      const float* rest = least_[runs - 1];
      float* least = least_[runs];
      // Earlier starts have too many atoms after them, and later ones too many before.
      const size_t first = (atoms_ - std::min(atoms_, runs * longest)) / kStride * kStride;
      const size_t end = std::min(atoms_, (kCentres - runs) * longest + 1);
      std::fill_n(least, atoms_, HUGE_VALF);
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
      std::fill_n(least + atoms_, longest + kStride, 0.0F);
    }
  }

  // Follows the best cut, and leaves the mean of each run in centres_.
  void trace(size_t longest) {
    size_t start = 0;
    for (size_t k = 0; k < kCentres; ++k) {
      if (start >= atoms_) {
        centres_[k] = centres_[k - 1];
        continue;
      }
      const float* rest = least_[kCentres - 1 - k] + start;
      uint64_t best = ~uint64_t{0};  // Bits of floats that are not negative sort as the floats do.
      for (size_t length = 1; length <= longest; ++length) {
        const float total = std::abs(costs_[length - 1][start] + rest[length]);
        best = std::min(best, uint64_t{std::bit_cast<uint32_t>(total)} << 32 | length);
      }
      Tally run;
      for (const size_t end = std::min(atoms_, start + static_cast<uint32_t>(best)); start < end; ++start) {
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

  // Returns whether a centre moved.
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
  static constexpr size_t kStride = 16;  // Starts that are solved together.

  alignas(64) float values_[kGroupValues];
  alignas(64) int32_t indexes_[kGroupValues];
  alignas(64) float centres_[kCentres];
  alignas(64) float counts_[kGroupValues + kRow];
  alignas(64) float sums_[kGroupValues];
  alignas(64) float means_[kGroupValues + kRow];
  alignas(64) float least_[kCentres][2 * kRow];
  alignas(64) float costs_[kMostAtoms][kRow] = {};
  Tally cells_[kCells];  // All empty between groups.
  size_t count_ = 0;
  size_t atoms_ = 0;
};

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
