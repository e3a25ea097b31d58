// What compressed-tensors adds to a layer, whether its codes are packed or not.
#pragma once

#include "schemes/layer.h"

namespace ferry::schemes {

// Rotations would have to be undone, or run with the model.
void refuse_transforms(Layer& layer);

// Subtracts those that are stored one to an element, if the layer has them or ought to.
void add_zero_points(Layer& layer, const Step& scales, Dequantization& how);

void add_group_index(Layer& layer, const Step& scales, Dequantization& how);

// "asymmetric, act-order".
std::string remarks_on(const Layer& layer);

}  // namespace ferry::schemes
