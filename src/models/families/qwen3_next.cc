// Qwen3-Next, with Qwen3-Coder-Next. llama.cpp build 9222 does not load its layer for multi-token prediction.
#include "models/families/qwen_hybrid.h"

namespace ferry::models::qwen3_next {
namespace {

void next_keys(Keys& keys) {
  rope_keys(keys, qwen::hybrid_keys(keys, false));
  qwen::routed_expert_sizes(keys);
  qwen::shared_expert_size(keys);
  qwen::routing(keys, true);
}

// For each key head in turn, in_proj_qkvz has the rows of its query, its key, its values and their gates. GGUF has all
// queries, keys and values in one tensor and all gates in another. Early files have the folder's tensor, as ssm_in.
void linear_attention(const Module& module) {
  const qwen::DeltaNet net(module.config());
  const uint64_t hidden_size = module.config().size("hidden_size");
  const Slot qkvz{"in_proj_qkvz.weight", {net.qkv_dim() + net.value_dim, hidden_size}};
  const uint64_t key_rows = net.key_dim / net.key_heads;
  const uint64_t value_rows = net.value_dim / net.key_heads;
  if (module.in_gguf("ssm_in.weight")) {
    module.add(qkvz.name, "ssm_in.weight", qkvz.shape);
  } else {
    module.add_group(
        {qkvz}, {"attn_qkv.weight", "attn_gate.weight"},
        {reshape({net.key_heads, 2 * (key_rows + value_rows), hidden_size}),
         split(1, {key_rows, key_rows, value_rows, value_rows}), only(0, 2, reshape({net.key_dim, hidden_size})),
         only(2, 2, reshape({net.value_dim, hidden_size})), only(0, 3, concatenate(0))});
  }
  module.linear("in_proj_ba", "ssm_ba", 2 * net.value_heads, hidden_size);
  qwen::delta_net(module);
}

void sparse_mlp(const Module& mlp) {
  qwen::routed_experts(mlp);
  qwen::shared_expert(mlp);
}

void next_weights(const Module& model) { qwen::hybrid_weights(model, linear_attention, sparse_mlp); }

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"qwen3_next"},
           .classes = {"Qwen3NextForCausalLM", "Qwen3NextModel"},
           .architecture = "qwen3next",
           .tokenizer_class = "Qwen2Tokenizer",
           .defaults = R"({"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 48,
               "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
               "rms_norm_eps": 1e-6, "vocab_size": 151936, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
               "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
               "linear_num_key_heads": 16, "linear_num_value_heads": 32, "num_experts": 512, "num_experts_per_tok": 10,
               "decoder_sparse_step": 1, "norm_topk_prob": true, "moe_intermediate_size": 512,
               "shared_expert_intermediate_size": 512})",
           .aliases = {qwen::kNumExperts},
           .keys = next_keys,
           .weights = next_weights}};
}

}  // namespace ferry::models::qwen3_next
