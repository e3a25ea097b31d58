// Views that reorder the values of one or more source tensors, called "parts" here. The values move in runs, so
// quantized blocks need not be decoded. If the parts differ in their encodings, or a run cuts through blocks, the view
// is f32. The callers check the shapes.
#pragma once

#include <vector>

#include "tensor/data.h"

namespace ferry {

// Takes `run` values from each part in turn, until the parts are used up. All parts must have the same size.
Tensor interleaved(std::string name, std::vector<Tensor> parts, uint64_t run, Shape shape);

struct NamedShape {
  std::string_view name;
  Shape shape;
};

// Returns the shape of the parts once they are joined along `axis`. Throws std::invalid_argument, which calls the
// result `name`, if they cannot be joined.
Shape joined_shape(std::string_view name, std::span<const NamedShape> parts, size_t axis);

// Joins the parts along `axis`, under the name of the first. Their other dimensions must be equal.
Tensor concatenated(std::vector<Tensor> parts, size_t axis);

// Permutes the indexes along `axis`. Each group of `outer * inner * run` of them is viewed as [outer, inner, run], and
// becomes [inner, outer, run].
Tensor regrouped(const Tensor& tensor, size_t axis, uint64_t outer, uint64_t inner, uint64_t run = 1);

}  // namespace ferry
