// The helpers that several schemes share. Most work out from the shapes which values of a weight share each of its
// scales and zero points.
#pragma once

#include <algorithm>
#include <functional>

#include "schemes/layer.h"

namespace ferry::schemes {

// Removes the candidates for which `keeps` is false, unless that would remove them all.
template <class Reading, class Keeps>
void prefer(std::vector<Reading>& readings, Keeps keeps) {
  if (std::ranges::any_of(readings, keeps)) std::erase_if(readings, std::not_fn(keeps));
}

// Returns the size with which `columns` splits into `groups` groups, of which the last may be short. If neither the
// numbers nor the config settle the size, the first function returns nothing and the second throws FormatError.
std::optional<uint64_t> find_group_size(Layer& layer, uint64_t columns, uint64_t groups);
uint64_t group_size(Layer& layer, const Tensor& scales, uint64_t columns, uint64_t groups);

// Returns the step that applies `part` to a weight of `shape`. The part may have one entry in all, or one for each
// matrix, row, group or block. A u8 part that multiplies holds E8M0 exponents.
Step step_from(Layer& layer, Operation operation, const Tensor& part, const Shape& shape);

Step constant_step(Operation operation, float operand, const Shape& shape);
// Returns a step whose table has one entry for every `size` values of a row.
Step group_step(Operation operation, TensorDataPtr table, uint64_t size);

// Sets `how.group_index` to that part, if the layer has it. If the config calls for it and it is missing, throws
// FormatError.
void take_group_index(Layer& layer, PartName part, uint64_t group_count, Dequantization& how);

// Describes the layer for `inspect`, with a text such as "4-bit, groups of 128" followed by the remarks.
Scheme scheme_of(uint32_t bits, const Step& scales, const Shape& shape, std::string_view remarks = {});

// MXFP4 has an E8M0 scale for every 32 values.
Decoded mxfp4(Layer& layer, const TensorDataPtr& codes, const Tensor& scales);
// NVFP4 has an E4M3 scale for every 16 values. Unless `overall` is null, those scales are multiplied or divided by it.
Decoded nvfp4(Layer& layer, const TensorDataPtr& codes, const Tensor& scales, Operation operation,
              const Tensor* overall);

// These features of compressed-tensors apply both to packed layers and to those with a byte for each code.

// Refuses the layer if the config has rotations that run with the model, since a plain weight cannot express them.
void refuse_transforms(Layer& layer);

// Adds a step that subtracts the unpacked zero points, if the layer has them. If the config says that it should and it
// does not, throws FormatError.
void add_zero_points(Layer& layer, const Step& scales, Dequantization& how);

// Uses the layer's weight_g_idx, if it has one. compressed-tensors fills an unused index with -1.
void add_group_index(Layer& layer, const Step& scales, Dequantization& how);

// Returns the words that `inspect` adds to the layer's scheme, such as "asymmetric, act-order".
std::string remarks_on(const Layer& layer);

}  // namespace ferry::schemes
