// Names and shapes are those of gemma.cpp's gemma/tensor_info.cc.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/names.h"
#include "models/gemma_cpp/gemma_cpp.h"
#include "tensor/geometry.h"

namespace ferry::gemma_cpp {
namespace {

using sbs::LayerConfig;
using sbs::ModelConfig;

struct Known {
  std::string_view name;
  uint64_t rows;
  uint64_t columns;
};

std::optional<Shape> find(std::string_view name, std::initializer_list<Known> table) {
  const auto* found = std::ranges::find(table, name, &Known::name);
  return found == table.end() ? std::nullopt : std::optional(Shape{found->rows, found->columns});
}

std::optional<Shape> shape_in_model(std::string_view name, const ModelConfig& config) {
  const uint64_t model_dim = config.model_dim;
  const sbs::VitConfig& vit = config.vit_config;
  return find(name, {{kEmbedding, config.vocab_size, model_dim},
                     {"c_final_norm", 1, model_dim},
                     {"enc_norm_bias", 1, vit.model_dim},
                     {"enc_norm_scale", 1, vit.model_dim},
                     {"img_emb_bias", 1, vit.model_dim},
                     {"img_emb_kernel", vit.model_dim, saturating_mul(uint64_t{vit.patch_width} * vit.patch_width, 3)},
                     {"img_head_bias", 1, model_dim},
                     {"img_head_kernel", model_dim, vit.model_dim},
                     {"img_pos_emb", vit.seq_len, vit.model_dim},
                     {"mm_embed_norm", 1, vit.model_dim}});
}

std::optional<Shape> shape_in_layer(std::string_view name, uint64_t model_dim, const LayerConfig& layer) {
  const uint64_t queries = uint64_t{layer.heads} * layer.qkv_dim;
  const uint64_t keys_and_values = saturating_mul(uint64_t{layer.kv_heads} * layer.qkv_dim, 2);
  const uint64_t ff_hidden_dim = layer.ff_hidden_dim;
  return find(name, {{"qkv_ein", saturating_add(queries, keys_and_values), model_dim},
                     {"qkv1_w", queries, model_dim},
                     {"qkv2_w", keys_and_values, model_dim},
                     {"att_ein", layer.heads * model_dim, layer.qkv_dim},
                     {"att_w", model_dim, queries},
                     {"gating_ein", 2 * ff_hidden_dim, model_dim},
                     {"gating1_w", ff_hidden_dim, model_dim},
                     {"gating2_w", ff_hidden_dim, model_dim},
                     {"linear_w", model_dim, ff_hidden_dim},
                     {"query_norm", 1, layer.qkv_dim},
                     {"key_norm", 1, layer.qkv_dim},
                     {"pre_att_ns", 1, model_dim},
                     {"post_att_ns", 1, model_dim},
                     {"pre_ff_ns", 1, model_dim},
                     {"post_ff_ns", 1, model_dim},
                     {"attn_ob", 1, model_dim},
                     {"ffw_gat_b", 1, 2 * ff_hidden_dim},
                     {"ffw_out_b", 1, model_dim}});
}

std::optional<Shape> shape_in_vit_layer(std::string_view name, uint64_t model_dim, const LayerConfig& layer) {
  const uint64_t queries = uint64_t{layer.heads} * layer.qkv_dim;
  const uint64_t ff_hidden_dim = layer.ff_hidden_dim;
  return find(name, {{"qkv_ein_w", saturating_mul(queries, 3), model_dim},
                     {"qkv_ein_b", layer.heads + uint64_t{2} * layer.kv_heads, layer.qkv_dim},
                     {"attn_out_w", model_dim, queries},
                     {"attn_out_b", 1, model_dim},
                     {"linear_0_w", ff_hidden_dim, model_dim},
                     {"linear_0_b", 1, ff_hidden_dim},
                     {"linear_1_w", model_dim, ff_hidden_dim},
                     {"linear_1_b", 1, model_dim},
                     {"ln_0_bias", 1, model_dim},
                     {"ln_0_scale", 1, model_dim},
                     {"ln_1_bias", 1, model_dim},
                     {"ln_1_scale", 1, model_dim}});
}

bool has_size(const std::optional<Shape>& shape, uint64_t size) {
  return shape && saturating_mul(shape->front(), shape->back()) == size;
}

bool are_tensors_of(std::span<const Tensor> tensors, const ModelConfig& config) {
  const auto has = [&](const std::string& name) { return std::ranges::count(tensors, name, &Tensor::name) != 0; };
  const auto fits = [&](const Tensor& tensor) { return has_size(shape_of(tensor.name(), config), tensor.size()); };
  return std::ranges::all_of(tensors, fits) && has(std::string(kEmbedding)) &&
         has("linear_w_" + std::to_string(config.layer_configs.size() - 1)) &&
         has("img_pos_emb") != config.vit_config.layer_configs.empty();
}

}  // namespace

std::optional<Shape> shape_of(std::string_view name, const ModelConfig& config) {
  const auto [kind, layer] = split_layer(name);
  if (!layer) return shape_in_model(name, config);
  if (*layer < config.layer_configs.size()) {
    if (auto shape = shape_in_layer(kind, config.model_dim, config.layer_configs[*layer])) return shape;
  }
  const sbs::VitConfig& vit = config.vit_config;
  if (*layer >= vit.layer_configs.size()) return std::nullopt;
  return shape_in_vit_layer(kind, vit.model_dim, vit.layer_configs[*layer]);
}

std::optional<Shape> shape_of_row(std::string_view name, const Shape& stored, const ModelConfig& config) {
  if (stored.empty() || element_count(stored) != stored.back() || stored.back() == 0) return std::nullopt;
  const std::optional<Shape> shape = shape_of(name, config);
  return has_size(shape, stored.back()) ? shape : std::nullopt;
}

bool must_be_f32(std::string_view name) {
  constexpr std::string_view kBiases[] = {"attn_ob_",   "attn_out_b_", "qkv_ein_b_",   "linear_0_b_",  "linear_1_b_",
                                          "ffw_gat_b_", "ffw_out_b_",  "img_emb_bias", "img_head_bias"};
  return std::ranges::any_of(kBiases, [&](std::string_view start) { return name.starts_with(start); });
}

bool may_quantize(const Tensor& tensor) {
  return tensor.shape().size() >= 2 && tensor.size() != tensor.shape().back() && !must_be_f32(tensor.name()) &&
         !tensor.name().starts_with("img_");
}

std::optional<ModelConfig> recognize(std::span<const Tensor> tensors) {
  for (auto id = uint32_t{1}; id <= static_cast<uint32_t>(sbs::Model::kGemma3_270M); ++id) {
    ModelConfig config = sbs::model_config(static_cast<sbs::Model>(id));
    if (are_tensors_of(tensors, config)) return config;
  }
  return std::nullopt;
}

}  // namespace ferry::gemma_cpp
