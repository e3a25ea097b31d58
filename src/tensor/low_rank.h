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

// Returns matrices of one shape as an f32 stack. Only a few of them are open at a time, even for a reader that skips
// part of each, such as that of the gate rows in a fused stack. They must all be views of one stored tensor, since the
// checksum is verified through only some of them.
TensorDataPtr stack_view(std::vector<Tensor> matrices);

// Returns the matrix `base` as f32, with row `places[i]` replaced by row i of `rows`. This call reads all of `rows`.
TensorDataPtr replaced_rows_view(const Tensor& base, const std::vector<uint64_t>& places, const Tensor& rows);

// Returns `count` f32 rows that are each the mean of the rows of `matrix`. Opening the view reads all of `matrix`.
TensorDataPtr mean_rows_view(const Tensor& matrix, uint64_t count);

}  // namespace ferry
