// A lazy matrix that is defined by its few special values.
#pragma once

#include <vector>

#include "tensorferry/tensor.h"

namespace ferry {

struct SparseEntry {
  uint64_t row;
  uint64_t column;
  float value;
};

// Returns an f32 matrix whose values are `fill`, but for the entries. `shape` must have two axes.
Tensor sparse(const Shape& shape, std::vector<SparseEntry> entries = {}, float fill = 0);

}  // namespace ferry
