// PyTorch's sparse tensors, read as the values that to_dense() gives.
#pragma once

#include "tensor/data.h"

namespace ferry::pytorch {

// The last axes of `shape` may be dense, and each entry then has a value for every place along them.
struct SparseParts {
  Shape shape;
  // (entries, dense axes...) for COO. Otherwise (batch axes..., entries, [block rows, block columns,] dense axes...).
  Tensor values;
  // (sparse axes, entries) for COO. Otherwise (batch axes..., entries): the column of each entry, or its row.
  Tensor indices;
  // Unless it is COO, (batch axes..., lines + 1): the entry at which each row starts, or each column.
  std::optional<Tensor> starts;
  bool by_rows = true;
  bool in_blocks = false;
};

// Null if the shapes or the types of the parts do not fit each other. A reader holds the entries in memory, but never
// the dense values. It throws FormatError, starting with `where`, for an index that lies outside the shape.
TensorDataPtr dense_view(const SparseParts& parts, std::string where);

}  // namespace ferry::pytorch
