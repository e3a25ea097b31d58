// Views that reorder the values of one or more source tensors, called "parts" here. The values move in runs of one or
// more rows, so quantized blocks need not be decoded. If the parts differ in their encodings, the view is f32. The
// callers check the shapes.
#pragma once

#include <vector>

#include "tensor/data.h"

namespace ferry {

// Takes `run` values from each part in turn, until the parts are used up. All parts must have the same size.
Tensor interleaved(std::string name, std::vector<Tensor> parts, uint64_t run, Shape shape);

// Permutes the rows within each group of `outer * inner` rows: row `i * inner + j` of a group becomes its row
// `j * outer + i`.
Tensor with_rows_transposed(const Tensor& tensor, uint64_t outer, uint64_t inner);

}  // namespace ferry
