// The features of compressed-tensors that apply both to packed layers and to those with a byte for each code.
#pragma once

#include "schemes/layer.h"

namespace ferry::schemes {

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
