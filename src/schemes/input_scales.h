// Some quantizers scale a layer's input as the model runs. A plain model has no such step, so the decoded weight must
// absorb the scales into its columns.
//
// - AWQ divides the result of an MLP's activation function by "mlp.act.scales", in architectures whose MLP has no gate.
// - ModelOpt's AWQ and SmoothQuant multiply a layer's input by its "pre_quant_scale".
#pragma once

#include "schemes/layer.h"

namespace ferry::schemes {

// Whether a tensor of that name and shape may hold the divisors of an activation function.
bool is_activation_divisor(const Tensor& tensor);

// If the tensor scales a weight's input, returns the names that this weight may have. Otherwise returns none.
std::vector<std::string> weights_scaled_by(const Tensor& tensor);

// Scales the columns of `values`, which is [out, in], by any input scales that the layer has, and makes those scales
// parts of the layer. Refuses a layer whose input goes through any other transform.
TensorDataPtr with_input_scales(Layer& layer, TensorDataPtr values);

}  // namespace ferry::schemes
