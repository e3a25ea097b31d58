// Views that put runs of other tensors' values in another order. A run is some rows, so quantized blocks stay whole.
// Parts that differ in their encodings give f32. The callers check the shapes.
#pragma once

#include <vector>

#include "tensor/data.h"

namespace ferry {

// Takes `run` values from each of the parts in turn, until they are used up. They are all of one size.
Tensor interleaved(std::string name, std::vector<Tensor> parts, uint64_t run, Shape shape);

// Takes the first axis as groups of `outer` x `inner`, and makes each group `inner` x `outer`.
Tensor with_rows_transposed(const Tensor& tensor, uint64_t outer, uint64_t inner);

}  // namespace ferry
