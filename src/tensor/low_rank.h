// A matrix with a low-rank update added to it.
#pragma once

#include <optional>

#include "tensor/data.h"

namespace ferry {

// All are floating, and the callers check the shapes.
struct LowRankUpdate {
  Tensor left;   // [rows, rank]
  Tensor right;  // [rank, columns]. A reader holds it whole.
  float scale;
  std::optional<Tensor> row_lengths = {};     // If given, each row of the sum is scaled to its length, as in DoRA.
  std::optional<Tensor> column_lengths = {};  // The same for columns, which costs a reader a pass over the sum.
};

// base + (left x right) * scale, in f32.
TensorDataPtr low_rank_view(const Tensor& base, LowRankUpdate update);

// The f32 values of the matrix `base`, with row i of `rows` in place of row `places[i]`. `rows` is read at once.
TensorDataPtr replaced_rows_view(const Tensor& base, const std::vector<uint64_t>& places, const Tensor& rows);

}  // namespace ferry
