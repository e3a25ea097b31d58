// Works out from the shapes which values of a weight share each of its scales and zero points.
#pragma once

#include <algorithm>
#include <functional>

#include "schemes/layer.h"

namespace ferry::schemes {

// Removes the `readings` for which `keeps` is false, unless that would remove them all.
template <class Reading, class Keeps>
void prefer(std::vector<Reading>& readings, Keeps keeps) {
  if (std::ranges::any_of(readings, keeps)) std::erase_if(readings, std::not_fn(keeps));
}

// Both return the group size that splits `columns` into `groups` groups, of which the last may be short. If neither
// those two numbers nor the config settle the size, `find_group_size` returns nothing and `group_size` throws
// FormatError.
std::optional<uint64_t> find_group_size(Layer& layer, uint64_t columns, uint64_t groups);
uint64_t group_size(Layer& layer, const Tensor& scales, uint64_t columns, uint64_t groups);

// Returns the step that applies `part` to a weight of `shape`. The part may have one entry in all, or one for each
// matrix, row, group or block. A u8 part that multiplies holds E8M0 exponents.
Step step_from(Layer& layer, Operation operation, const Tensor& part, const Shape& shape);

Step constant_step(Operation operation, float operand, const Shape& shape);
// Returns a step whose table has one entry for every `size` values of a row.
Step group_step(Operation operation, TensorDataPtr table, uint64_t size);

// Sets `how.group_index` to the layer's tensor `part`, if it has one. Throws FormatError if the config calls for a
// group index and the layer has none.
void take_group_index(Layer& layer, PartName part, uint64_t group_count, Dequantization& how);

// Describes the layer for `inspect`, with a text such as "4-bit, groups of 128" followed by the remarks.
Scheme scheme_of(uint32_t bits, const Step& scales, const Shape& shape, std::string_view remarks = {});

}  // namespace ferry::schemes
