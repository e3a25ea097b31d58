// Granite 3, dense and with experts. It is a Llama with four multipliers.
#include "models/families/granite.h"

#include <cmath>

#include "models/families/hybrid.h"

namespace ferry::models::granite {
namespace {

void common_keys(Keys& keys) {
  decoder_sizes(keys);
  silu_activation(keys);
  attention_bias(keys);
  multipliers(keys);
  whole_head_attention(keys, {.reads_rope_freqs = true});
  unsupported_window(keys);
}

void dense_keys(Keys& keys) {
  common_keys(keys);
  keys.flag_of_tensor("mlp_bias", "blk.0.ffn_gate.bias");
}

void moe_keys(Keys& keys) {
  common_keys(keys);
  expert_counts(keys);
}

void moe_shared_keys(Keys& keys) {
  moe_keys(keys);
  keys.count("shared_intermediate_size", "expert_shared_feed_forward_length");
}

void dense_weights(const Module& model) {
  const Hyperparameters& config = model.config();
  const bool has_bias = config.flag("attention_bias");
  llama_like(model, {has_bias, has_bias, {pair_rope_rows(config.size("head_dim"))}}, config.flag("mlp_bias"));
}

void moe_weights(const Module& model) {
  const uint64_t hidden_size = model.config().size("hidden_size");
  embedding_norm_and_head(model);
  for (const Module& layer : model.layers()) {
    layer.norm("input_layernorm", "attn_norm", hidden_size);
    self_attention(layer);
    layer.norm("post_attention_layernorm", "ffn_norm", hidden_size);
    sparse_moe(layer);
  }
}

void moe_shared_weights(const Module& model) {
  moe_weights(model);
  if (model.config().count("shared_intermediate_size") == 0) return;
  for (const Module& layer : model.layers()) shared_mlp(layer, "_shexp");
}

std::string own_key(const Metadata& metadata, std::string_view name) {
  return fmt::format("{}.{}", metadata.require<std::string>("general.architecture"), name);
}

// A Granite 4 without Mamba layers has the same architectures. llama.cpp's converter gives it the mixer's keys anyway.
bool is_granite_3(const Metadata& metadata) {
  return has_rope(metadata) && metadata.find(own_key(metadata, "ssm.conv_kernel")) == nullptr;
}

bool is_without_shared_mlp(const Metadata& metadata) {
  return is_granite_3(metadata) &&
         metadata.get<uint32_t>(own_key(metadata, "expert_shared_feed_forward_length")).value_or(0) == 0;
}

constexpr std::string_view kDefaults = R"({"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
    "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "vocab_size": 32000,
    "embedding_multiplier": 1, "attention_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1,
    "num_local_experts": 8, "num_experts_per_tok": 2, "bos_token_id": 1, "eos_token_id": 2})";

}  // namespace

void multipliers(Keys& keys) {
  const auto usual_scale = static_cast<float>(1 / std::sqrt(static_cast<double>(keys.config().size("head_dim"))));
  keys.multiplier("attention_multiplier", "attention.scale", usual_scale);
  keys.multiplier("embedding_multiplier", "embedding_scale");
  keys.multiplier("residual_multiplier", "residual_scale");
  keys.multiplier("logits_scaling", "logit_scale");
}

// For Granite, llama.cpp uses this key as the switch for RoPE.
bool has_rope(const Metadata& metadata) {
  return metadata.get<bool>(own_key(metadata, "rope.scaling.finetuned")) != false;
}

// llama.cpp's converter pairs the rows in a model without RoPE too, where their order has no effect.
void self_attention(const Module& layer) {
  const bool has_bias = layer.config().flag("attention_bias");
  attention(layer.child("self_attn."), {has_bias, has_bias, {pair_rope_rows(layer.config().size("head_dim"))}});
}

void sparse_moe(const Module& layer) {
  const Hyperparameters& config = layer.config();
  const uint64_t count = config.size("num_local_experts");
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t size = config.size("intermediate_size");
  const Module moe = layer.child("block_sparse_moe.");
  // transformers 5 has other names for the router and the two stacks than the released files do.
  moe.linear(moe.in_folder("router.weight") ? "router" : "router.layer", "ffn_gate_inp", count, hidden_size);
  if (moe.in_folder("experts.down_proj") || moe.in_folder("experts.0.down_proj.weight"))
    return experts(moe.child("experts."), size);
  const Slot gate_up = {"input_linear.weight", {count, 2 * size, hidden_size}};
  if (moe.in_gguf("ffn_gate_up_exps.weight")) {
    moe.add_group({gate_up}, {"ffn_gate_up_exps.weight"}, {});
  } else {
    moe.add_group({gate_up}, {"ffn_gate_exps.weight", "ffn_up_exps.weight"}, {split(1, {size, size})});
  }
  moe.add("output_linear.weight", "ffn_down_exps.weight", {count, hidden_size, size});
}

void shared_mlp(const Module& layer, std::string_view suffix) {
  const uint64_t hidden_size = layer.config().size("hidden_size");
  const uint64_t size = layer.config().size("shared_intermediate_size");
  layer.add_group({{"shared_mlp.input_linear.weight", {2 * size, hidden_size}}},
                  {fmt::format("ffn_gate{}.weight", suffix), fmt::format("ffn_up{}.weight", suffix)},
                  {split(0, {size, size})});
  layer.linear("shared_mlp.output_linear", fmt::format("ffn_down{}", suffix), hidden_size, size);
}

std::vector<Family> families() {
  return {{.model_types = {"granite"},
           .classes = {"GraniteForCausalLM", "GraniteModel"},
           .architecture = "granite",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = kDefaults,
           .keys = dense_keys,
           .weights = dense_weights,
           .takes_gguf = is_granite_3},
          {.model_types = {"granitemoe"},
           .classes = {"GraniteMoeForCausalLM", "GraniteMoeModel"},
           .architecture = "granitemoe",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = kDefaults,
           .keys = moe_keys,
           .weights = moe_weights,
           .takes_gguf = is_without_shared_mlp},
          {.model_types = {"granitemoeshared"},
           .classes = {"GraniteMoeSharedForCausalLM", "GraniteMoeSharedModel"},
           .architecture = "granitemoe",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = kDefaults,
           .keys = moe_shared_keys,
           .weights = moe_shared_weights,
           .takes_gguf = is_granite_3}};
}

}  // namespace ferry::models::granite
