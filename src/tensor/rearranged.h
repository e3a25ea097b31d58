// Views that put runs of other tensors' values in another order. A run is one or more rows, so quantized blocks can
// move without being decoded. If the parts differ in their encodings, the view is f32. The callers check the shapes.
#pragma once

#include <vector>

#include "tensor/data.h"

namespace ferry {

// Takes `run` values from each part in turn, until the parts are used up. All parts must have the same size.
Tensor interleaved(std::string name, std::vector<Tensor> parts, uint64_t run, Shape shape);

// Permutes the rows: the first axis is split into groups of `outer` x `inner` rows, and each group is transposed.
Tensor with_rows_transposed(const Tensor& tensor, uint64_t outer, uint64_t inner);

}  // namespace ferry
