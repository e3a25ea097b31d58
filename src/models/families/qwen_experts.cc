#include "models/families/qwen_experts.h"

#include <algorithm>

namespace ferry::models::qwen {
namespace {

// Maps a size for which llama.cpp takes `assumed` if the GGUF lacks the key or has a 0, as early files do.
void expert_size(Keys& keys, std::string_view key, std::string_view gguf, uint64_t assumed) {
  if (keys.from_gguf() && assumed != 0 && keys.get<uint32_t>(gguf).value_or(0) == 0) {
    keys.config().set_count(key, assumed);
  } else {
    keys.size(key, gguf);
  }
}

// Returns the size of a dense layer's MLP as the GGUF has it, or 0.
uint64_t dense_size(Keys& keys) { return keys.get<uint32_t>("feed_forward_length").value_or(0); }

}  // namespace

void routed_expert_sizes(Keys& keys) {
  const Hyperparameters& config = keys.config();
  if ((keys.to_gguf() ? config.count("intermediate_size") : dense_size(keys)) != 0)
    keys.size("intermediate_size", "feed_forward_length");
  expert_counts(keys);
  expert_size(keys, "moe_intermediate_size", "expert_feed_forward_length",
              dense_size(keys) / config.size("num_experts_per_tok"));
  keys.ignore({"expert_shared_feed_forward_length", "expert_weights_norm"});
}

void sparse_decoder_sizes(Keys& keys) {
  model_sizes(keys);
  keys.size("num_attention_heads", "attention.head_count");
  keys.positive("rms_norm_eps", "attention.layer_norm_rms_epsilon");
  head_sizes(keys);
  vocabulary_size(keys);
  routed_expert_sizes(keys);
}

void shared_expert_size(Keys& keys) {
  expert_size(keys, "shared_expert_intermediate_size", "expert_shared_feed_forward_length", dense_size(keys));
}

void routing(Keys& keys, bool normalizes) {
  const Hyperparameters& config = keys.config();
  const auto is_layer = [&](const Json& item) { return item.as_unsigned().value_or(UINT64_MAX) < config.layers(); };
  const bool lists_layers = std::ranges::any_of(config.list("mlp_only_layers"), is_layer);
  if (lists_layers || config.size("decoder_sparse_step") != 1) {
    fail<UnsupportedError>(
        "{}: the config's {} makes some layers dense, and llama.cpp needs experts in each layer of a {}",
        printable(keys.context().where), lists_layers ? "mlp_only_layers" : "decoder_sparse_step",
        keys.model().family->architecture);
  }
  // If each token uses all experts, their weights add up to 1 either way.
  if (keys.from_gguf() || config.size("num_experts_per_tok") < config.size("num_local_experts"))
    keys.fixed_flag("norm_topk_prob", normalizes);
}

void norms_and_attention(const Module& layer, const Attention& options) {
  layer.norm("input_layernorm", "attn_norm", layer.config().size("hidden_size"));
  attention(layer.child("self_attn."), options);
  layer.norm("post_attention_layernorm", "ffn_norm", layer.config().size("hidden_size"));
}

void routed_experts(const Module& mlp, const Experts& options) {
  const Hyperparameters& config = mlp.config();
  mlp.linear("gate", "ffn_gate_inp", config.size("num_local_experts"), config.size("hidden_size"));
  experts(mlp.child("experts."), config.size("moe_intermediate_size"), options);
}

void shared_expert(const Module& mlp) {
  gated_mlp(mlp.child("shared_expert."), mlp.config().size("shared_expert_intermediate_size"), "_shexp");
  mlp.linear("shared_expert_gate", "ffn_gate_inp_shexp", 1, mlp.config().size("hidden_size"));
}

}  // namespace ferry::models::qwen
