#include "schemes/input_scales.h"

#include "tensor/dequantization.h"

namespace ferry::schemes {
namespace {

constexpr PartName kPreQuantScale = "pre_quant_scale";

// The names, within an MLP, of AWQ's divisors and of the weight that follows the activation. Falcon, GPT-NeoX and BLOOM
// use dense_4h_to_h, GPTBigCode and StarCoder2 use c_proj, GPT-J uses fc_out, and MPT uses down_proj.
constexpr std::string_view kDivisors[] = {"act.scales", "gelu_impl.scales", "activation_fn.scales", "act_fn.scales"};
constexpr std::string_view kWeightsAfterActivation[] = {"dense_4h_to_h.weight", "c_proj.weight", "fc_out.weight",
                                                        "down_proj.weight", "fc2.weight"};

// Parts with which other libraries smooth or rotate a layer's input.
constexpr PartName kOtherTransforms[] = {
    "smooth",         "smooth_factor",   "smooth_scale", "smoothing_scale",
    "channel_scales", "act_scales",      "had_K",        "input_rotation",
    "rotation",       "svdquant_lora_a", "SU",           "forward_hadamard_matrix",
};
// Keys under which a config describes rotations that happen as the model runs.
constexpr const char* kRotationKeys[] = {"rotation_config", "hadamard_config"};

// If `name` ends in one of `endings` as whole dotted words, returns the text before that ending.
std::optional<std::string> parent_of(std::string_view name, std::span<const std::string_view> endings) {
  for (const std::string_view ending : endings) {
    if (!name.ends_with(ending)) continue;
    const std::string_view parent = name.substr(0, name.size() - ending.size());
    if (parent.empty() || parent.ends_with('.')) return std::string(parent);
  }
  return std::nullopt;
}

void refuse_other_transforms(Layer& layer) {
  for (const PartName part : kOtherTransforms) {
    if (layer.take(part) != nullptr) layer.refuse(fmt::format("{}, with a transform in {}", layer.layout(), part));
  }
  // GPTQModel fuses its rotations into the weights, except for a Hadamard transform of down_proj's input.
  bool rotates = !layer.settings().text("rotation").empty() && flag_of(layer.settings().find("rotation")) != false &&
                 layer.name().ends_with("down_proj.weight");
  for (const char* key : kRotationKeys) {
    const Json* rotation = layer.settings().find(key);
    rotates = rotates || (rotation != nullptr && !rotation->items.empty());
  }
  if (!rotates) return;
  layer.rely_on_settings();
  layer.refuse(layer.layout() + " with a rotated input");
}

TensorDataPtr scaled(Layer& layer, const TensorDataPtr& values, Operation operation, const Tensor& factors) {
  const Shape& shape = values->shape();
  if (shape.size() != 2) layer.refuse(layer.layout() + " with scaled inputs");
  if (factors.size() != shape[1]) check_shape(factors, {shape[1]});
  return column_scaled_view(values, operation, factors.data());
}

}  // namespace

bool is_activation_divisor(const Tensor& tensor) {
  using enum DType;
  const Encoding type = tensor.encoding();
  return tensor.shape().size() == 1 && (type == kF32 || type == kF16 || type == kBF16 || type == kF64) &&
         parent_of(tensor.name(), kDivisors);
}

std::vector<std::string> weights_scaled_by(const Tensor& tensor) {
  if (std::string name = name_of_weight(tensor.name(), kPreQuantScale); !name.empty()) return {std::move(name)};
  std::vector<std::string> names;
  if (!is_activation_divisor(tensor)) return names;
  const std::string parent = parent_of(tensor.name(), kDivisors).value_or("");
  for (const std::string_view weight : kWeightsAfterActivation) names.push_back(parent + std::string(weight));
  return names;
}

TensorDataPtr with_input_scales(Layer& layer, TensorDataPtr values) {
  refuse_other_transforms(layer);
  if (layer.has(kPreQuantScale))
    values = scaled(layer, values, Operation::kMultiply, layer.require_floats(kPreQuantScale));
  const std::optional<std::string> parent = parent_of(layer.name(), kWeightsAfterActivation);
  if (!parent) return values;
  for (const std::string_view name : kDivisors) {
    const Tensor* divisors = layer.checkpoint().tensors().find(*parent + std::string(name));
    if (divisors != nullptr && is_activation_divisor(*divisors))
      return scaled(layer, values, Operation::kDivide, layer.take(*divisors));
  }
  return values;
}

}  // namespace ferry::schemes
