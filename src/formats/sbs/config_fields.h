// Lists the fields of each record of a config, in the file's order. Both the binary form and the metadata keys follow
// these lists.
#pragma once

#include <concepts>
#include <type_traits>

#include "tensorferry/sbs_config.h"

namespace ferry::sbs {

// The date at which gemma.cpp added a field. A file has all fields up to some date.
enum class Since : uint8_t { kJanuary2025, kMarch2025, kMay2025, kLater };

template <class T, class Plain>
concept MaybeConst = std::same_as<std::remove_const_t<T>, Plain>;

// Each overload calls `visit(name, field, since)` for every field.
template <MaybeConst<LayerConfig> Layer, class Visit>
void for_each_field(Layer& layer, Visit visit) {
  using enum Since;
  visit("model_dim", layer.model_dim, kJanuary2025);
  visit("griffin_dim", layer.griffin_dim, kJanuary2025);
  visit("ff_hidden_dim", layer.ff_hidden_dim, kJanuary2025);
  visit("heads", layer.heads, kJanuary2025);
  visit("kv_heads", layer.kv_heads, kJanuary2025);
  visit("qkv_dim", layer.qkv_dim, kJanuary2025);
  visit("conv1d_width", layer.conv1d_width, kJanuary2025);
  visit("ff_biases", layer.ff_biases, kJanuary2025);
  visit("softmax_attn_output_biases", layer.softmax_attn_output_biases, kJanuary2025);
  visit("optimized_gating", layer.optimized_gating, kJanuary2025);
  visit("post_norm", layer.post_norm, kJanuary2025);
  visit("type", layer.type, kJanuary2025);
  visit("activation", layer.activation, kJanuary2025);
  visit("post_qk", layer.post_qk, kJanuary2025);
  visit("use_qk_norm", layer.use_qk_norm, kMarch2025);
}

template <MaybeConst<VitConfig> Vit, class Visit>
void for_each_field(Vit& vit, Visit visit) {
  using enum Since;
  visit("model_dim", vit.model_dim, kJanuary2025);
  visit("seq_len", vit.seq_len, kJanuary2025);
  visit("num_scales", vit.num_scales, kJanuary2025);
  visit("patch_width", vit.patch_width, kJanuary2025);
  visit("image_size", vit.image_size, kJanuary2025);
  visit("layer_configs", vit.layer_configs, kJanuary2025);
  visit("pool_dim", vit.pool_dim, kMarch2025);
}

template <MaybeConst<ModelConfig> Config, class Visit>
void for_each_field(Config& config, Visit visit) {
  using enum Since;
  visit("model_family_version", config.model_family_version, kJanuary2025);
  visit("display_name", config.display_name, kJanuary2025);
  visit("model", config.model, kJanuary2025);
  visit("wrapping", config.wrapping, kJanuary2025);
  visit("weight", config.weight, kJanuary2025);
  visit("num_layers", config.num_layers, kJanuary2025);
  visit("model_dim", config.model_dim, kJanuary2025);
  visit("vocab_size", config.vocab_size, kJanuary2025);
  visit("max_seq_len", config.max_seq_len, kJanuary2025);
  visit("num_tensor_scales", config.num_tensor_scales, kJanuary2025);
  visit("att_cap", config.att_cap, kJanuary2025);
  visit("final_cap", config.final_cap, kJanuary2025);
  visit("absolute_pe", config.absolute_pe, kJanuary2025);
  visit("use_local_attention", config.use_local_attention, kJanuary2025);
  visit("query_scale", config.query_scale, kJanuary2025);
  visit("layer_configs", config.layer_configs, kJanuary2025);
  visit("attention_window_sizes", config.attention_window_sizes, kJanuary2025);
  visit("norm_num_groups", config.norm_num_groups, kJanuary2025);
  visit("vit_config", config.vit_config, kJanuary2025);
  visit("pool_dim", config.pool_dim, kMarch2025);
  visit("eos_id", config.eos_id, kMarch2025);
  visit("secondary_eos_id", config.secondary_eos_id, kMarch2025);
  visit("scale_base_names", config.scale_base_names, kMay2025);
  visit("use_global_timescale", config.use_global_timescale, kLater);
}

}  // namespace ferry::sbs
