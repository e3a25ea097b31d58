// The features of compressed-tensors that apply both to packed layers and to those with a byte for each code.
#pragma once

#include "schemes/layer.h"

namespace ferry::schemes {

// Refuses the layer if the config has rotations that are applied at inference time, since a plain weight cannot express
// them.
void refuse_transforms(Layer& layer);

// Adds a step that subtracts the layer's zero points, if it has any. They must not be bit-packed. Throws FormatError if
// the config calls for zero points and the layer has none.
void add_zero_points(Layer& layer, const Step& scales, Dequantization& how);

// Sets `how.group_index` to the layer's weight_g_idx, if it has one. compressed-tensors fills an unused index with -1.
void add_group_index(Layer& layer, const Step& scales, Dequantization& how);

// Returns the words that `inspect` adds to the layer's scheme, such as "asymmetric, act-order".
std::string remarks_on(const Layer& layer);

}  // namespace ferry::schemes
