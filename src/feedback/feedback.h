// Encoding with error feedback: weights are rounded in turn, and those that come later make up for the errors so far.
//
// The loss of a matrix whose weights are off by E is taken to be trace(G E H E^T) / 2. H holds the second moments of
// the matrix's inputs, and G those of the gradients at its outputs. Both arrive factored as U D U^T, where U is upper
// triangular with identity blocks on its diagonal and D is block diagonal. docs/calibration-file.md has the details.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "encodings/spec.h"

namespace ferry {

// A strip is 32 neighbouring columns, starting at a multiple of 32. It is the block of H's factors.
inline constexpr size_t kStripColumns = 32;
// A tile is 16 rows that are rounded together. It is the block of G's factors.
inline constexpr size_t kTileRows = 16;

// The factors of H for one matrix. A strip's position is its place in `order`.
struct ColumnFactors {
  // The strips in the order of rounding, which is a permutation of all of them.
  std::span<const int32_t> order;
  // The positions are cut into spans of this many, of which the last may be shorter. Errors stay within their span.
  size_t span_strips;
  // Reads what belongs to one position. `moments` receives its block of D, 32 x 32. `feedback` receives the blocks of U
  // above it, as bf16: a row of 32 for each column of the span's earlier positions. All must be finite.
  std::function<void(size_t position, std::span<float> moments, std::span<uint16_t> feedback)> read;
};

// The factor U of G for one span of rows. Both members are empty if rows are to be rounded independently.
struct RowFactors {
  // The span's rows in the order of rounding, counted from its first. Their number is a multiple of 16.
  std::span<const int32_t> order = {};
  // For each tile in turn, the blocks of U above it, as finite bf16: a row of 16 for each earlier row of `order`.
  std::span<const uint16_t> feedback = {};
};

// Some rows of one matrix. Encoding them takes four bytes of memory for each value.
struct FeedbackRows {
  size_t count;
  size_t columns;
  // Writes the `columns` values of one row.
  std::function<void(size_t row, float* out)> read_row;
  ColumnFactors column_factors;
  RowFactors row_factors = {};
};

bool takes_feedback(Encoding encoding);

// Encodes the rows in an encoding that `takes_feedback`. The bytes are the same on every CPU. Without `row_factors`, a
// row's bytes do not depend on the other rows. Between strips, this calls `poll_this_thread`.
Outcome encode_with_feedback(Encoding encoding, const FeedbackRows& rows, std::byte* out);

// Writes e H e^T to `out` for each row e of `errors`, whose `row_factors` are ignored.
void weigh_errors(const FeedbackRows& errors, std::span<double> out);

}  // namespace ferry
