// Steps that some quantizers put before a layer. A plain model has no such step, so a decoded weight has to take it in.
//
// - AWQ divides the result of an MLP's activation function by "mlp.act.scales", in architectures whose MLP has no gate.
// - ModelOpt's AWQ and SmoothQuant multiply a layer's input by its "pre_quant_scale".
#pragma once

#include "schemes/layer.h"

namespace ferry::schemes {

// Whether a tensor of that name and shape may hold the divisors of an activation function.
bool is_activation_divisor(const Tensor& tensor);

// The names that the weight may have whose input the tensor scales. Empty for any other tensor.
std::vector<std::string> weights_scaled_by(const Tensor& tensor);

// Scales the columns of `values`, [out, in], by whichever of those the layer has, and makes them its parts. Refuses a
// layer whose input goes through some other transform.
TensorDataPtr with_input_scales(Layer& layer, TensorDataPtr values);

}  // namespace ferry::schemes
