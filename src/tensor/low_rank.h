// Lazy views that merge an adapter into a weight: LoRA's and DoRA's low-rank updates, and retrained rows.
#pragma once

#include <optional>

#include "tensor/data.h"

namespace ferry {

// Every tensor here must have a floating dtype, and the callers check the shapes.
struct LowRankUpdate {
  Tensor left;   // [rows, rank]
  Tensor right;  // [rank, columns]. A reader keeps all of this one in memory.
  float scale;
  std::optional<Tensor> row_lengths = {};     // DoRA: the L2 norm to which each row of the result is scaled.
  std::optional<Tensor> column_lengths = {};  // Likewise for columns, at the cost of an extra pass.
};

// Returns base + (left x right) * scale, computed in f32.
TensorDataPtr low_rank_view(const Tensor& base, LowRankUpdate update);

// Returns the matrix `base` as f32, with row `places[i]` replaced by row i of `rows`. This call reads all of `rows`.
TensorDataPtr replaced_rows_view(const Tensor& base, const std::vector<uint64_t>& places, const Tensor& rows);

}  // namespace ferry
