// Error feedback on both sides of a matrix, in the form known as LDLQ (Chee et al., 2023), which is equivalent to GPTQ
// (Frantar et al., 2022). Feeding errors across rows as well follows YAQA (Tseng et al., 2025).
//
// With H = U D U^T, a row's loss e H e^T is the sum over its strips of r D r^T, where r = e U. Because U is triangular,
// a strip's r is its own error plus a combination of the errors of earlier strips. So each strip is rounded toward a
// target, which is its weights plus that combination, and r is the target less the rounded values. Within a strip, the
// tiles of rows pass on their r in the same way, through the factor of G.
//
// The weights are held tile by tile, with their strips in the order of rounding, and each is replaced by its error once
// it is rounded. Every sum runs in a fixed order with no fused operations, and a SIMD lane is a row, so the bytes do
// not depend on the CPU.
#include "feedback/feedback.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/arithmetic.h"
#include "base/scratch.h"
#include "base/workers.h"
#include "feedback/grid_types.h"
#include "feedback/level_types.h"
#include "feedback/strip_rounder.h"
#include "kernels/dispatch.h"
#include "kernels/magnitude.h"
#include "kernels/minifloat.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "feedback/feedback.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

// Adds left[k][row] * right[k][column] to sums[column][row], for each k below `depth` in turn. `left` has 16 rows and
// `right` 32 columns.
void add_outer_products(const float* HWY_RESTRICT left, const float* HWY_RESTRICT right, size_t depth,
                        float* HWY_RESTRICT sums) {
  constexpr size_t kVectors = std::min<size_t>(2, kTileRows / kLanes);
  constexpr size_t kColumns = 8 / kVectors;
  for (size_t row = 0; row < kTileRows; row += kVectors * kLanes) {
    for (size_t column = 0; column < kStripColumns; column += kColumns) {
      float* own = sums + column * kTileRows + row;
      Floats totals[kColumns][kVectors];
      for (size_t c = 0; c < kColumns; ++c) {
        for (size_t v = 0; v < kVectors; ++v) totals[c][v] = hn::Load(kFloats, own + c * kTileRows + v * kLanes);
      }
#pragma GCC unroll 2
      for (size_t k = 0; k < depth; ++k) {
        Floats rows[kVectors];
        for (size_t v = 0; v < kVectors; ++v) rows[v] = hn::Load(kFloats, left + k * kTileRows + row + v * kLanes);
        for (size_t c = 0; c < kColumns; ++c) {
          const Floats factor = splat(right[k * kStripColumns + column + c]);
          for (size_t v = 0; v < kVectors; ++v) totals[c][v] = totals[c][v] + rows[v] * factor;
        }
      }
      for (size_t c = 0; c < kColumns; ++c) {
        for (size_t v = 0; v < kVectors; ++v) hn::Store(totals[c][v], kFloats, own + c * kTileRows + v * kLanes);
      }
    }
  }
}

// Writes in[row * stride + column] to out[column * kTileRows + row], for a strip of a tile.
void transpose_strip(const float* in, size_t stride, float* out) {
  for (size_t row = 0; row < kTileRows; row += kLanes) {
    for (size_t column = 0; column < kStripColumns; column += 4) {
      Floats quad[4];
      load_quad(in + row * stride + column, stride * sizeof(float), quad);
      for (size_t i = 0; i < 4; ++i) hn::Store(quad[i], kFloats, out + (column + i) * kTileRows + row);
    }
  }
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

FERRY_DISPATCH(add_outer_products);
FERRY_DISPATCH(transpose_strip);

namespace {

constexpr size_t kPatch = kStripColumns * kTileRows;  // The number of values in one strip of one tile.

class FloatScratch {
 public:
  explicit FloatScratch(size_t count) : room_(count * sizeof(float)) {}
  float* at(size_t index) const { return reinterpret_cast<float*>(room_.bytes().data()) + index; }

 private:
  Scratch room_;
};

void widen_bf16(std::span<const uint16_t> in, float* out) {
  widen(kBfloat16, std::as_bytes(in).data(), in.size(), out);
}

Fault fault_among(const float* values, size_t count) {
  const float largest = largest_magnitude(values, count);
  if (!std::isfinite(largest)) return Fault::kNotFinite;
  return largest >= 0x1p30F ? Fault::kScaleOverflow : Fault::kNone;
}

// Holds the rows in tiles, and computes each strip's values plus the feedback from the earlier strips of its span.
class StripSweep {
 public:
  explicit StripSweep(const FeedbackRows& rows)
      : rows_(rows),
        factors_(rows.column_factors),
        strips_(rows.columns / kStripColumns),
        tiles_(ceil_div(rows.count, kTileRows)),
        values_(tiles_ * strips_ * kPatch),
        targets_(tiles_ * kPatch),
        feedback_(std::min(factors_.span_strips, strips_) * kStripColumns * kStripColumns) {}

  size_t strips() const { return strips_; }
  size_t tiles() const { return tiles_; }
  float* values(size_t tile, size_t position) const { return values_.at((tile * strips_ + position) * kPatch); }
  float* targets(size_t tile) const { return targets_.at(tile * kPatch); }
  const float* moments() const { return moments_; }

  // Reads the rows in `order`, or in their own order if that is empty. Zeros fill the last tile.
  Fault load(std::span<const int32_t> order) {
    const size_t stride = rows_.columns + 16;  // The padding keeps the rows apart in the cache.
    const FloatScratch staged(kTileRows * stride);
    for (size_t tile = 0; tile < tiles_; ++tile) {
      for (size_t lane = 0; lane < kTileRows; ++lane) {
        const size_t row = tile * kTileRows + lane;
        float* own = staged.at(lane * stride);
        if (row >= rows_.count) {
          std::fill_n(own, rows_.columns, 0.0F);
          continue;
        }
        rows_.read_row(order.empty() ? row : static_cast<size_t>(order[row]), own);
        if (const Fault fault = fault_among(own, rows_.columns); fault != Fault::kNone) return fault;
      }
      for (size_t position = 0; position < strips_; ++position) {
        const auto strip = static_cast<size_t>(factors_.order[position]);
        transpose_strip(staged.at(strip * kStripColumns), stride, values(tile, position));
      }
    }
    return Fault::kNone;
  }

  // Sets `moments` and every tile's `targets`. The `values` of the earlier positions must hold their errors.
  void aim_at(size_t position) {
    constexpr size_t kStripsAtOnce = 4;  // Their factors and one tile's errors fit in the first-level cache.
    constexpr size_t kBlock = kStripColumns * kStripColumns;
    poll_this_thread();
    const size_t earlier = position % factors_.span_strips;
    const std::span<uint16_t> feedback(feedback_.data(), earlier * kBlock);
    factors_.read(position, moments_, feedback);
    for (size_t tile = 0; tile < tiles_; ++tile) std::copy_n(values(tile, position), kPatch, targets(tile));
    for (size_t done = 0; done < earlier; done += kStripsAtOnce) {
      const size_t count = std::min(kStripsAtOnce, earlier - done);
      float factors[kStripsAtOnce * kBlock];
      widen_bf16(feedback.subspan(done * kBlock, count * kBlock), factors);
      for (size_t tile = 0; tile < tiles_; ++tile)
        add_outer_products(values(tile, position - earlier + done), factors, count * kStripColumns, targets(tile));
    }
  }

 private:
  const FeedbackRows& rows_;
  const ColumnFactors& factors_;
  const size_t strips_;
  const size_t tiles_;
  const FloatScratch values_;
  const FloatScratch targets_;
  std::vector<uint16_t> feedback_;
  float moments_[kStripColumns * kStripColumns] = {};
};

std::unique_ptr<StripRounder> rounder_for(Encoding encoding) {
  std::unique_ptr<StripRounder> rounder = level_rounder(encoding);
  return rounder ? std::move(rounder) : grid_rounder(encoding);
}

class FeedbackEncoder {
 public:
  FeedbackEncoder(Encoding encoding, const FeedbackRows& rows, std::byte* out)
      : rows_(rows),
        rounder_(rounder_for(encoding)),
        block_strips_(encoding.block_values() / kStripColumns),
        block_bytes_(encoding.block_bytes()),
        row_bytes_(encoding.nbytes(rows.columns)),
        out_(out),
        spare_rows_(rows.count % kTileRows == 0 ? 0 : kTileRows * row_bytes_),
        sweep_(rows),
        row_feedback_(rows.row_factors.feedback.size()),
        residuals_(feeds_rows() ? rows.count * kStripColumns : 0) {}

  Fault run() {
    if (const Fault fault = sweep_.load(rows_.row_factors.order); fault != Fault::kNone) return fault;
    std::memset(out_, 0, rows_.count * row_bytes_);
    widen_bf16(rows_.row_factors.feedback, row_feedback_.at(0));
    if (block_strips_ > 1 && !start_blocks()) return Fault::kScaleOverflow;
    for (size_t position = 0; position < sweep_.strips(); ++position) {
      sweep_.aim_at(position);
      rounder_->use_moments(sweep_.moments());
      for (size_t tile = 0; tile < sweep_.tiles(); ++tile) {
        if (!round(tile, position)) return Fault::kScaleOverflow;
      }
    }
    return Fault::kNone;
  }

 private:
  bool feeds_rows() const { return !rows_.row_factors.order.empty(); }

  TileBlocks blocks_of(size_t tile, size_t block) {
    TileBlocks blocks;
    for (size_t lane = 0; lane < kTileRows; ++lane) {
      const size_t place = tile * kTileRows + lane;
      const size_t row = feeds_rows() ? static_cast<size_t>(rows_.row_factors.order[place]) : place;
      blocks[lane] =
          (row < rows_.count ? out_ + row * row_bytes_ : &spare_rows_[lane * row_bytes_]) + block * block_bytes_;
    }
    return blocks;
  }

  bool start_blocks() {
    std::vector<size_t> positions(sweep_.strips());
    for (size_t position = 0; position < positions.size(); ++position)
      positions[static_cast<size_t>(rows_.column_factors.order[position])] = position;
    const FloatScratch values(block_strips_ * kPatch);
    for (size_t tile = 0; tile < sweep_.tiles(); ++tile) {
      for (size_t block = 0; block < positions.size() / block_strips_; ++block) {
        for (size_t i = 0; i < block_strips_; ++i)
          std::copy_n(sweep_.values(tile, positions[block * block_strips_ + i]), kPatch, values.at(i * kPatch));
        if (!rounder_->start_blocks(values.at(0), blocks_of(tile, block))) return false;
      }
    }
    return true;
  }

  bool round(size_t tile, size_t position) {
    const float* own_targets = sweep_.targets(tile);
    alignas(64) float targets[kPatch];
    std::copy_n(own_targets, kPatch, targets);
    if (feeds_rows()) {
      const size_t earlier_blocks = (tile * tile - tile) / 2;
      add_outer_products(row_feedback_.at(earlier_blocks * kTileRows * kTileRows), residuals_.at(0), tile * kTileRows,
                         targets);
    }
    if (fault_among(targets, kPatch) != Fault::kNone) return false;

    const auto strip = static_cast<size_t>(rows_.column_factors.order[position]);
    alignas(64) float rounded[kPatch];
    if (!rounder_->round(targets, strip % block_strips_, blocks_of(tile, strip / block_strips_), rounded)) return false;

    float* errors = sweep_.values(tile, position);
    for (size_t i = 0; i < kPatch; ++i) errors[i] -= rounded[i];
    if (!feeds_rows()) return true;
    float* residuals = residuals_.at(tile * kPatch);
    for (size_t i = 0; i < kPatch; ++i)
      residuals[i % kTileRows * kStripColumns + i / kTileRows] = own_targets[i] - rounded[i];
    return true;
  }

  const FeedbackRows& rows_;
  const std::unique_ptr<StripRounder> rounder_;
  const size_t block_strips_;
  const size_t block_bytes_;
  const size_t row_bytes_;
  std::byte* const out_;
  std::vector<std::byte> spare_rows_;  // Receives the blocks of the zeros that fill the last tile.
  StripSweep sweep_;
  const FloatScratch row_feedback_;
  const FloatScratch residuals_;  // The r of each rounded row in the current strip, row by row.
};

}  // namespace

bool takes_feedback(Encoding encoding) {
  return find_level_type(encoding) != nullptr || find_grid_type(encoding) != nullptr;
}

Outcome encode_with_feedback(Encoding encoding, const FeedbackRows& rows, std::byte* out) {
  return {.fault = FeedbackEncoder(encoding, rows, out).run()};
}

void weigh_errors(const FeedbackRows& errors, std::span<double> out) {
  StripSweep sweep(errors);
  const bool is_finite = sweep.load({}) == Fault::kNone;
  std::ranges::fill(out, is_finite ? 0 : HUGE_VAL);
  for (size_t position = 0; is_finite && position < sweep.strips(); ++position) {
    sweep.aim_at(position);
    for (size_t tile = 0; tile < sweep.tiles(); ++tile) {
      const float* residuals = sweep.targets(tile);
      alignas(64) float weighted[kPatch] = {};
      add_outer_products(residuals, sweep.moments(), kStripColumns, weighted);
      float sums[kTileRows] = {};
      for (size_t i = 0; i < kPatch; i += kTileRows) {
        for (size_t lane = 0; lane < kTileRows; ++lane) sums[lane] += weighted[i + lane] * residuals[i + lane];
      }
      for (size_t row = tile * kTileRows; row < std::min(errors.count, (tile + 1) * kTileRows); ++row)
        out[row] += sums[row % kTileRows];
    }
  }
}

}  // namespace ferry
#endif
