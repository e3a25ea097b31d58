// A lazy matrix that is put together from pieces of other matrices. It moves the factors of an adapter from one layout
// of a model to another, where their rows are permuted, and several factors may have to share one tensor.
#pragma once

#include <memory>
#include <vector>

#include "tensor/data.h"

namespace ferry {

// Pairs `count` consecutive indexes that start at `from` with as many that start at `to`.
struct IndexRun {
  uint32_t from;
  uint32_t to;
  uint32_t count;

  bool operator==(const IndexRun&) const = default;
};
using IndexMap = std::shared_ptr<const std::vector<IndexRun>>;

// A matrix of floats, and its place in the result. Along its `axis`, the indexes that `map` lacks are left out.
struct Scattered {
  Tensor values;
  size_t axis;
  IndexMap map;
  bool is_reversed = false;  // Whether `map` leads from the result to `values`.
  uint64_t first = 0;        // Index i of the other axis goes to first + i * step.
  uint64_t step = 1;
  float factor = 1;
};

// Returns the f32 sum of the pieces, each multiplied by its factor. Their maps lead to the result's `axis`, and the
// caller checks that all pieces fit.
TensorDataPtr scattered_view(const Shape& shape, size_t axis, std::vector<Scattered> pieces);

// Whether all values of a tensor of floats are zero. It stops at the first that is not.
bool is_all_zero(const Tensor& tensor);

}  // namespace ferry
