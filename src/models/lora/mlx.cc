#include "models/lora/mlx.h"

#include <algorithm>

#include "models/transforms.h"
#include "tensor/transposed.h"

namespace ferry::lora {
namespace {

// In Qwen3-Next and Qwen3.5, these norms multiply by 1 + weight, and mlx-lm stores that sum.
constexpr std::string_view kShiftedNorms[] = {".input_layernorm.weight", ".post_attention_layernorm.weight",
                                              "model.norm.weight", ".q_norm.weight", ".k_norm.weight"};

// PyTorch has a depthwise convolution as [channels, 1, kernel], and MLX as [channels, kernel, 1].
bool is_torch_convolution(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  return tensor.name().find("conv") != std::string::npos && shape.size() == 3 && shape[1] == 1 && shape[2] != 1;
}

}  // namespace

bool is_conv1d_in_base(const std::string& name, const transformers::Model& model, const AdapterConfig& settings) {
  return model.is_conv1d(name) && !(settings.is_mlx() && name.starts_with("model."));
}

void restore_mlx_weights(Changes& changes, const TensorList& base, const transformers::Model& model,
                         const AdapterConfig& settings, std::string_view model_type) {
  const bool shifts_norms = (model_type.starts_with("qwen3_next") || model_type.starts_with("qwen3_5")) &&
                            std::ranges::any_of(base, is_torch_convolution);
  for (const Tensor& old : base) {
    const std::string& name = old.name();
    const auto found = changes.find(name);
    if (found == changes.end() || !found->second.replacement) continue;
    Tensor& weight = *found->second.replacement;
    const bool is_matrix = weight.shape().size() == 2;
    if (is_matrix ? is_conv1d_in_base(name, model, settings)
                  : weight.shape().size() == 3 && is_torch_convolution(old)) {
      weight = transposed(weight);
    } else if (shifts_norms &&
               std::ranges::any_of(kShiftedNorms, [&](auto ending) { return name.ends_with(ending); })) {
      weight = models::plus_one().undo({weight}, {&old.shape(), 1})[0];
    }
  }
}

}  // namespace ferry::lora
