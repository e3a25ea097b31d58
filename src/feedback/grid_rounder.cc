// Rounds strips in ggml's IQ1, IQ2 and IQ3 types (grid_types.h), with one row in each SIMD lane.
//
// A strip's octets are rounded in turn, and each passes its error on to the later ones (grid_metric.h). An octet takes
// the nearest of all the grid's points, by the diagonal of its block of the metric. That search is too slow to run for
// every scale code, so the codes are first ranked by the loss that they would have if the grid held every point. The
// best few are tried in earnest, and the least true loss wins. Last, each octet is rounded again, given all the others.
#include <algorithm>
#include <limits>

#include "feedback/grid_types.h"
#include "feedback/strip_rounder.h"
#include "kernels/dispatch.h"
#include "kernels/minifloat.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "feedback/grid_rounder.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.h"
#include "kernels/nearest_point-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

constexpr size_t kBlockColumns = 256;
constexpr float kShift = 0.125F;  // IQ1's shift (ggml's IQ1S_DELTA).

// Returns the multiple of the block's scale that a group's code stands for.
HWY_INLINE Floats multiple_of(Ints code) { return to_floats(code + code + ints(1)); }

// One way to round an octet in each lane.
struct Octet {
  LaneArray<float, kOctet> levels;  // These have their signs or their shift.
  LaneArray<int32_t, 1> points;     // In IQ3, the second point is in the high 16 bits.
  LaneArray<int32_t, 1> signs;      // As in GridStrip.
  LaneArray<int32_t, 1> code;

  HWY_INLINE void take(Mask where, const Octet& other) {
    for (size_t i = 0; i < kOctet; ++i) levels.store(i, choose(where, other.levels.load(i), levels.load(i)));
    points.store(0, choose(where, other.points.load(0), points.load(0)));
    signs.store(0, choose(where, other.signs.load(0), signs.load(0)));
    code.store(0, choose(where, other.code.load(0), code.load(0)));
  }
};

// Rounds one strip of one row in each lane. It counts values in units of the block's scale times the type's `unit`.
class StripSearch {
 public:
  HWY_INLINE StripSearch(const GridType& type, const OctetMetric& metric)
      : type_(type), codebook_(type.codebook()), metric_(metric) {}

  void run(const float* targets, Floats unit) {
    // This is over eight times the largest value of any type. Clamping to it keeps every loss finite.
    const Floats farthest = splat(0x1p14F);
    const Floats inverse = inverse_of(unit);
    for (size_t j = 0; j < kStripColumns; ++j) {
      const Floats factor = inverse * splat(1 + type_.gain * metric_.coarseness[j]);
      const Floats target = hn::Load(kFloats, targets + j * kTileRows) * factor;
      targets_.store(j, lesser(farthest, greater(hn::Neg(farthest), target)));
    }
    for (size_t first = 0; first < kStripOctets; first += type_.group_octets) round_group(first);
    for (size_t octet = 0; octet < kStripOctets; ++octet) refine(octet);
  }

  const Octet& operator[](size_t octet) const { return octets_[octet]; }

 private:
  // A candidate is twice a group's code, plus 1 if the whole group is shifted down.
  static constexpr int kCandidateBits = 5;
  static constexpr size_t kMostCandidates = 16;

  HWY_INLINE bool has_shift() const {
    return type_.signs == GridSigns::kShiftByOctet || type_.signs == GridSigns::kShiftByGroup;
  }

  HWY_INLINE Ints nearest_points(const Floats* values, const float* weights, Floats* found) const {
    if (codebook_.dimensions() == 8) return NearestPoint<8>::find(codebook_, values, weights, found);
    const Ints second = NearestPoint<4>::find(codebook_, values + 4, weights + 4, found + 4);
    return hn::ShiftLeft<16>(second) + NearestPoint<4>::find(codebook_, values, weights, found);
  }

  // This and `fit_signed` overwrite `values`.
  HWY_NOINLINE void fit_shifted(Floats* values, const float* weights, Ints down, Octet& out) const {
    const Floats shift = splat(kShift) - to_floats(down) * splat(2 * kShift);
    for (size_t i = 0; i < kOctet; ++i) values[i] = values[i] - shift;
    Floats found[kOctet];
    out.points.store(0, nearest_points(values, weights, found));
    out.signs.store(0, down);
    for (size_t i = 0; i < kOctet; ++i) out.levels.store(i, found[i] + shift);
  }

  // Returns the bit of the value whose sign costs the least to get wrong, or of the next cheapest if `rank` is 1.
  static HWY_INLINE Ints cheapest_flip(const Floats* values, const float* weights, Ints rank) {
    Ints least = ints(INT32_MAX);
    Ints next = least;
    for (size_t i = 0; i < kOctet; ++i) {
      const Ints key = hn::Or(hn::AndNot(ints(255), bits_of(hn::Abs(values[i]) * splat(weights[i]))), ints(1 << i));
      next = hn::Min(next, hn::Max(least, key));
      least = hn::Min(least, key);
    }
    return hn::And(hn::IfThenElse(rank == ints(0), least, next), ints(255));
  }

  HWY_NOINLINE void fit_signed(Floats* values, const float* weights, Ints rank, Octet& out) const {
    Ints signs = ints(0);
    Ints odd = ints(0);
    for (size_t i = 0; i < kOctet; ++i) {
      const Ints negative = minus_one_if(values[i] < splat(0));
      signs = hn::Or(signs, hn::And(negative, ints(1 << i)));
      odd = hn::Xor(odd, negative);
    }
    if (type_.signs == GridSigns::kEven) signs = hn::Xor(signs, hn::And(odd, cheapest_flip(values, weights, rank)));
    Floats factors[kOctet];
    for (size_t i = 0; i < kOctet; ++i) {
      factors[i] = choose(hn::RebindMask(kFloats, hn::TestBit(signs, ints(1 << i))), splat(-1), splat(1));
      values[i] = values[i] * factors[i];
    }
    Floats found[kOctet];
    out.points.store(0, nearest_points(values, weights, found));
    out.signs.store(0, signs);
    for (size_t i = 0; i < kOctet; ++i) out.levels.store(i, found[i] * factors[i]);
  }

  // Rounds an octet by the diagonal `weights`. `variant` is 0 or 1. It picks the shift, or else the sign that is
  // flipped if the number of minus signs must be made even.
  HWY_INLINE void fit(const Floats* wanted, const float* weights, Ints code, Ints variant, Octet& out) const {
    const Floats inverse = splat(1) / multiple_of(code);
    Floats values[kOctet];
    for (size_t i = 0; i < kOctet; ++i) values[i] = wanted[i] * inverse;
    out.code.store(0, code);
    if (has_shift()) return fit_shifted(values, weights, variant, out);
    fit_signed(values, weights, variant, out);
  }

  // Returns e M e^T, where e is `wanted` less the octet's values. M is symmetric, with rows `stride` apart.
  static HWY_NOINLINE Floats loss_of(const Floats* wanted, const Octet& octet, const float* matrix, size_t stride) {
    const Floats multiple = multiple_of(octet.code.load(0));
    Floats errors[kOctet];
    Floats loss = splat(0);
    for (size_t i = 0; i < kOctet; ++i, matrix += stride) {
      errors[i] = wanted[i] - multiple * octet.levels.load(i);
      Floats sum = splat(0);
      for (size_t k = 0; k < i; ++k) sum = sum + errors[k] * splat(matrix[k]);
      loss = loss + errors[i] * (sum + sum + errors[i] * splat(matrix[i]));
    }
    return loss;
  }

  HWY_INLINE void note_errors(size_t octet, const Octet& rounded) {
    const Floats multiple = multiple_of(rounded.code.load(0));
    for (size_t i = 0; i < kOctet; ++i) {
      const size_t column = octet * kOctet + i;
      errors_.store(column, targets_.load(column) - multiple * rounded.levels.load(i));
    }
  }

  // Multiplies the first `count` errors by each of eight rows.
  HWY_NOINLINE void weigh_errors(const float (*rows)[kStripColumns], size_t count, Floats* out) const {
    Floats sums[kOctet];
    for (Floats& sum : sums) sum = splat(0);
    for (size_t k = 0; k < count; ++k) {
      for (size_t i = 0; i < kOctet; ++i) sums[i] = sums[i] + errors_.load(k) * splat(rows[i][k]);
    }
    std::copy_n(sums, kOctet, out);
  }

  // Rounds a group's octets in turn, with one code, and returns their loss.
  HWY_NOINLINE Floats try_code(size_t first, Ints code, Ints variant, Octet* trial) {
    Floats total = splat(0);
    for (size_t octet = first; octet < first + type_.group_octets; ++octet) {
      const size_t column = octet * kOctet;
      Floats wanted[kOctet];
      weigh_errors(metric_.feedback + column, column, wanted);
      for (size_t i = 0; i < kOctet; ++i) wanted[i] = wanted[i] + targets_.load(column + i);
      fit(wanted, metric_.block_diagonal + column, code, variant, trial[octet]);
      Floats loss = loss_of(wanted, trial[octet], metric_.blocks[column], kOctet);
      if (type_.signs == GridSigns::kShiftByOctet) {
        Octet other;
        fit(wanted, metric_.block_diagonal + column, code, ints(1), other);
        const Floats other_loss = loss_of(wanted, other, metric_.blocks[column], kOctet);
        trial[octet].take(other_loss < loss, other);
        loss = hn::Min(loss, other_loss);
      }
      note_errors(octet, trial[octet]);
      total = total + loss;
    }
    return total;
  }

  // Returns an octet's loss if each value could take its nearest level, and errors were not fed back.
  HWY_NOINLINE Floats estimate_loss(size_t octet, float multiple, float shift) const {
    const std::span<const float> magnitudes = codebook_.levels().subspan(has_shift() ? 1 : 0);
    const float step = magnitudes[1] - magnitudes[0];
    const Floats top = splat(static_cast<float>(magnitudes.size() - 1));
    Floats loss = splat(0);
    for (size_t j = octet * kOctet; j < (octet + 1) * kOctet; ++j) {
      const Floats value = hn::Abs(targets_.load(j) * splat(1 / multiple) - splat(shift));
      const Floats steps = to_floats(truncated(value * splat(1 / step) + splat(0.5F - magnitudes[0] / step)));
      const Floats level = choose(steps < top, splat(magnitudes[0]) + steps * splat(step), splat(magnitudes.back()));
      loss = loss + (value - level) * (value - level) * splat(metric_.block_diagonal[j]);
    }
    return loss * splat(multiple * multiple);
  }

  // Writes a key for each of a group's candidates, and returns their number. A key is the bits of the estimated loss,
  // with the candidate in place of the lowest.
  size_t rate_candidates(size_t first, Ints* keys) const {
    size_t count = 0;
    const int stride = type_.signs == GridSigns::kShiftByGroup ? 1 : 2;
    for (int candidate = 0; candidate / 2 <= type_.top_code; candidate += stride) {
      const auto multiple = static_cast<float>(candidate | 1);
      const float shift = candidate % 2 == 0 ? kShift : -kShift;
      Floats total = splat(0);
      for (size_t octet = first; octet < first + type_.group_octets; ++octet) {
        Floats loss = estimate_loss(octet, multiple, has_shift() ? shift : 0);
        if (type_.signs == GridSigns::kShiftByOctet) loss = hn::Min(loss, estimate_loss(octet, multiple, -shift));
        total = total + loss;
      }
      keys[count++] = hn::ShiftLeft<kCandidateBits>(hn::ShiftRight<kCandidateBits>(bits_of(total))) + ints(candidate);
    }
    return count;
  }

  // Rounds the group that starts at octet `first`.
  HWY_NOINLINE void round_group(size_t first) {
    const size_t end = first + type_.group_octets;
    Ints keys[kMostCandidates];
    const size_t count = rate_candidates(first, keys);
    Floats least = splat(std::numeric_limits<float>::infinity());
    Ints key = ints(-1);
    for (int i = 0; i < type_.tried_candidates; ++i) {
      Ints next = ints(INT32_MAX);
      for (size_t k = 0; k < count; ++k) next = hn::IfThenElse(keys[k] > key, hn::Min(next, keys[k]), next);
      key = next;
      const Ints candidate = hn::And(key, ints((1 << kCandidateBits) - 1));
      Octet trial[kStripOctets];
      const Floats loss = try_code(first, hn::ShiftRight<1>(candidate), hn::And(candidate, ints(1)), trial);
      for (size_t octet = first; octet < end; ++octet) octets_[octet].take(loss < least, trial[octet]);
      least = hn::Min(least, loss);
    }
    for (size_t octet = first; octet < end; ++octet) note_errors(octet, octets_[octet]);
  }

  // Aims each of an octet's values at where it would be best if no other value moved. The new rounding is kept if it
  // lowers the strip's loss.
  HWY_NOINLINE void refine(size_t octet) {
    const size_t column = octet * kOctet;
    Octet& own = octets_[octet];
    const Ints code = own.code.load(0);
    Floats slopes[kOctet];
    weigh_errors(metric_.moments + column, kStripColumns, slopes);
    Floats present[kOctet];
    Floats wanted[kOctet];
    for (size_t i = 0; i < kOctet; ++i) {
      present[i] = multiple_of(code) * own.levels.load(i);
      wanted[i] = present[i] + slopes[i] / splat(metric_.diagonal[column + i]);
    }
    Floats least = splat(0);
    const bool has_variants = type_.signs == GridSigns::kEven || type_.signs == GridSigns::kShiftByOctet;
    for (int variant = 0; variant <= (has_variants ? 1 : 0); ++variant) {
      Octet other;
      fit(wanted, metric_.diagonal + column, code,
          type_.signs == GridSigns::kShiftByGroup ? own.signs.load(0) : ints(variant), other);
      Floats change = loss_of(present, other, &metric_.moments[column][column], kStripColumns);
      for (size_t i = 0; i < kOctet; ++i) {
        change = change + (slopes[i] + slopes[i]) * (present[i] - multiple_of(code) * other.levels.load(i));
      }
      own.take(change < least, other);
      least = hn::Min(least, change);
    }
    note_errors(octet, own);
  }

  const GridType& type_;
  const Codebook& codebook_;
  const OctetMetric& metric_;
  LaneArray<float, kStripColumns> targets_;
  LaneArray<float, kStripColumns> errors_;
  Octet octets_[kStripOctets] = {};
};

// Returns the scale that the top code should give. A block's columns are not yet told apart, so its peak must be in
// reach in case it lies in an important one. No point has the top level everywhere, so a group of equal magnitudes
// needs a larger scale than its peak suggests.
HWY_INLINE Floats top_scale(const GridType& type, const float* values) {
  const size_t group_size = type.group_octets * kOctet;
  Floats peak = splat(0);
  Floats most_squares = splat(0);
  for (size_t first = 0; first < kBlockColumns; first += group_size) {
    Floats squares = splat(0);
    for (size_t j = first; j < first + group_size; ++j) {
      const Floats value = hn::Load(kFloats, values + j * kTileRows);
      squares = squares + value * value;
      peak = hn::Max(peak, hn::Abs(value));
    }
    most_squares = hn::Max(most_squares, squares);
  }
  const Floats root_mean_square = hn::Sqrt(most_squares / splat(static_cast<float>(group_size)));
  return hn::Max(peak / splat(type.peak_level), root_mean_square / splat(type.mean_level)) / splat(type.unit);
}

bool start_grid_blocks(const GridType* type, const float* values, std::byte* const* blocks) {
  constexpr float kLeastHalf = 0x1p-24F;
  for (size_t row = 0; row < kTileRows; row += kLanes) {
    const Floats top = top_scale(*type, values + row);
    // A scale among f16's subnormals is rounded up, so that the peak stays in reach.
    const Floats scale = top / multiple_of(ints(type->top_code)) + splat(kLeastHalf / 2);
    if (!hn::AllTrue(kFloats, scale < splat(kHalfOverflow))) return false;
    LaneArray<int32_t, 1> bits;
    bits.store(0, round_to_half(hn::IfThenElseZero(top >= splat(kLeastHalf), scale)).bits);
    for (size_t lane = 0; lane < kLanes; ++lane) {
      type->set_scale(blocks[row + lane], static_cast<uint16_t>(bits(0, lane)));
    }
  }
  return true;
}

GridStrip fields_of(const StripSearch& search, const Codebook& codebook, size_t lane) {
  GridStrip fields;
  const size_t points = kOctet / codebook.dimensions();
  for (size_t i = 0; i < kStripOctets; ++i) {
    const auto packed = static_cast<uint32_t>(search[i].points(0, lane));
    for (size_t k = 0; k < points; ++k) fields.indexes[i * points + k] = codebook.index(packed >> 16 * k & 0xFFFF);
    fields.signs[i] = static_cast<uint32_t>(search[i].signs(0, lane));
    fields.codes[i] = static_cast<uint32_t>(search[i].code(0, lane));
  }
  return fields;
}

void round_grid_strip(const GridType* type, const OctetMetric* metric, const float* targets, size_t strip,
                      std::byte* const* blocks, float* rounded) {
  StripSearch search(*type, *metric);
  for (size_t row = 0; row < kTileRows; row += kLanes) {
    LaneArray<float, 1> scales;
    for (size_t lane = 0; lane < kLanes; ++lane) scales(0, lane) = half_to_float(type->scale(blocks[row + lane]));
    const Floats unit = scales.load(0) * splat(type->unit);
    search.run(targets + row, unit);
    for (size_t j = 0; j < kStripColumns; ++j) {
      const Octet& octet = search[j / kOctet];
      const Floats value = unit * multiple_of(octet.code.load(0)) * octet.levels.load(j % kOctet);
      hn::Store(value, kFloats, rounded + j * kTileRows + row);
    }
    for (size_t lane = 0; lane < kLanes; ++lane) {
      type->pack(fields_of(search, type->codebook(), lane), strip, blocks[row + lane]);
    }
  }
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

FERRY_DISPATCH(start_grid_blocks);
FERRY_DISPATCH(round_grid_strip);

namespace {

class GridRounder final : public StripRounder {
 public:
  explicit GridRounder(const GridType& type) : type_(type) {}

  bool start_blocks(const float* values, const TileBlocks& blocks) override {
    return start_grid_blocks(&type_, values, blocks.data());
  }

  void use_moments(const float* moments) override { metric_.set(moments); }

  bool round(const float* targets, size_t strip, const TileBlocks& blocks, float* rounded) override {
    round_grid_strip(&type_, &metric_, targets, strip, blocks.data(), rounded);
    return true;
  }

 private:
  const GridType& type_;
  OctetMetric metric_ = {};
};

}  // namespace

std::unique_ptr<StripRounder> grid_rounder(Encoding encoding) {
  const GridType* type = find_grid_type(encoding);
  return type != nullptr ? std::make_unique<GridRounder>(*type) : nullptr;
}

}  // namespace ferry
#endif
