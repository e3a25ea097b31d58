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
  std::optional<Tensor> row_lengths = {};  // If given, each row of the sum is scaled to its length, as in DoRA.
};

// base + (left x right) * scale, in f32.
TensorDataPtr low_rank_view(const Tensor& base, LowRankUpdate update);

}  // namespace ferry
