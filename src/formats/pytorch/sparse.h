// PyTorch's sparse tensors, read as the values that to_dense() gives.
#pragma once

#include "tensor/data.h"

namespace ferry::pytorch {

// The stored parts of a sparse tensor. The last axes of `shape` may be dense, and each entry is then an array over
// them.
struct SparseParts {
  Shape shape;
  // The shape is (entries, dense axes...) for COO, and otherwise (batch axes..., entries, [block rows, block columns,]
  // dense axes...).
  Tensor values;
  // For COO, the coordinates, of shape (sparse axes, entries). Otherwise each entry's column, or its row if not
  // `by_rows`, of shape (batch axes..., entries).
  Tensor indices;
  // Empty for COO. Otherwise the first entry of each row or column, of shape (batch axes..., rows or columns + 1).
  std::optional<Tensor> starts;
  bool by_rows = true;
  bool in_blocks = false;
};

// Returns null if the shapes or the types of the parts do not fit each other. A reader holds the entries in memory, but
// never the dense values. It throws FormatError, starting with `where`, for an index that lies outside the shape.
TensorDataPtr dense_view(const SparseParts& parts, std::string where);

}  // namespace ferry::pytorch
