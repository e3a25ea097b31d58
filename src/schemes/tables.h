// Fitting a layer's scales and zero points to its weight.
#pragma once

#include <algorithm>
#include <functional>

#include "schemes/layer.h"

namespace ferry::schemes {

// Narrows the readings that the shapes allow, unless that would leave none.
template <class Reading, class Keeps>
void prefer(std::vector<Reading>& readings, Keeps keeps) {
  if (std::ranges::any_of(readings, keeps)) std::erase_if(readings, std::not_fn(keeps));
}

// The size of `groups` groups, of which the last may be short, that make `columns`. Empty if nothing settles it.
std::optional<uint64_t> find_group_size(Layer& layer, uint64_t columns, uint64_t groups);
uint64_t group_size(Layer& layer, const Tensor& scales, uint64_t columns, uint64_t groups);

// For a part with an entry for the tensor, or for each matrix, row, group or block. Unsigned bytes to multiply by are
// exponents.
Step step_from(Layer& layer, Operation operation, const Tensor& part, const Shape& shape);

Step constant_step(Operation operation, float operand, const Shape& shape);
// One entry for each `size` values of a row.
Step group_step(Operation operation, TensorDataPtr table, uint64_t size);

// Gives the how the layer's index of groups, if it has that part or, by the config, ought to.
void take_group_index(Layer& layer, PartName part, uint64_t group_count, Dequantization& how);

// "4-bit, groups of 128", and then the remarks.
Scheme scheme_of(uint32_t bits, const Step& scales, const Shape& shape, std::string_view remarks = {});

}  // namespace ferry::schemes
