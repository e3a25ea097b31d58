#include "models/gguf/layout.h"

#include "base/bytes.h"
#include "tensor/rearranged.h"
#include "tensor/values.h"
#include "tensor/views.h"

namespace ferry::models {
namespace {

// Adds `term` to each value. The sum is f32, since a 16-bit float would lose most digits of a small weight.
Tensor plus(const Tensor& tensor, float term) {
  const auto add = [term](const Box& /*box*/, std::span<const std::byte> in, std::span<std::byte> out) {
    for (size_t at = 0; at < out.size(); at += sizeof(float)) store(&out[at], load<float>(&in[at]) + term);
  };
  return {tensor.name(), derived_view(cast(tensor, DType::kF32).data(), DType::kF32, add)};
}

}  // namespace

Tensor to_gguf_layout(const Parameter& parameter, const Hyperparameters& hparams) {
  Tensor first = parameter.tensors[0].renamed(parameter.gguf_name());
  switch (parameter.weight->layout) {
    case kPermuted: return with_rows_transposed(first, 2, hparams.head_dim / 2);
    case kPlusOne: return plus(first, 1);
    case kStacked:
      return interleaved(first.name(), parameter.tensors, first.size(),
                         {hparams.num_local_experts, first.shape()[0], first.shape()[1]});
    case kSame: break;
  }
  return first;
}

std::vector<Tensor> from_gguf_layout(const Tensor& tensor, GgufLayout layout, const Hyperparameters& hparams) {
  if (layout == kPermuted) return {with_rows_transposed(tensor, hparams.head_dim / 2, 2)};
  if (layout == kPlusOne) return {plus(tensor, -1)};
  if (layout == kSame) return {tensor};
  std::vector<Tensor> experts;
  for (uint64_t i = 0; i < hparams.num_local_experts; ++i)
    experts.push_back(tensor.slice({{i, 1}}).reshape({tensor.shape()[1], tensor.shape()[2]}));
  return experts;
}

void check_window_direction(const Hyperparameters& hparams, const Context& context) {
  if (!hparams.is_causal && hparams.has_layer(true) && hparams.sliding_window < hparams.max_position_embeddings)
    inexact(context, "with is_causal false, llama.cpp and transformers apply the sliding_window differently");
}

float llama_cpp_query_scalar(const Recipe& recipe, const Hyperparameters& hparams) {
  if (recipe.layers_of_27b == 0) return 0;
  const uint32_t scalar = hparams.num_hidden_layers == recipe.layers_of_27b
                              ? hparams.hidden_size / hparams.num_attention_heads
                              : hparams.head_dim;
  return static_cast<float>(scalar);
}

}  // namespace ferry::models
