// The text models of Qwen3.5 and of its successors that are saved in the same way, such as Qwen3.6, dense and MoE.
#include "models/families/qwen_hybrid.h"
#include "models/families/qwen_multimodal.h"

namespace ferry::models::qwen3_5 {
namespace {

// A new config gets "rope_parameters", since no version of transformers that has this model needs the older keys.
void rope(Keys& keys, uint64_t dims) {
  Json parameters = qwen::multimodal_rope(keys, dims, qwen::MRope::kInterleaved);
  if (keys.to_gguf()) return;
  parameters.set("partial_rotary_factor", *keys.config().find("partial_rotary_factor"));
  keys.config().set("rope_parameters", std::move(parameters));
}

void common_keys(Keys& keys) {
  // transformers ignores these two keys, but the released configs have them and other runtimes follow them.
  keys.fixed_flag("attn_output_gate", true);
  keys.fixed("output_gate_type", {"swish", "silu"});
  // Ollama's files say whether the value heads are in llama.cpp's order.
  if (keys.from_gguf()) keys.derived_value("ssm.v_head_reordered", true);
  rope(keys, qwen::hybrid_keys(keys, keys.in_folder("mtp.fc.weight")));
}

void dense_keys(Keys& keys) {
  common_keys(keys);
  keys.size("intermediate_size", "feed_forward_length");
}

// Each layer has experts, and their weights are normalized, whatever the config says.
void sparse_keys(Keys& keys) {
  common_keys(keys);
  qwen::routed_expert_sizes(keys);
  qwen::shared_expert_size(keys);
}

// In a folder, the value heads of each key head are neighbours. GGUF has the first value head of each key head, then
// the second of each, and so on, because ggml broadcasts the key heads by repeating them all.
void linear_attention(const Module& module) {
  const qwen::DeltaNet net(module.config());
  const uint64_t hidden_size = module.config().size("hidden_size");
  const uint64_t group = net.value_heads / net.key_heads;
  const auto reordered = [&](size_t axis, uint64_t head_size) {
    return group == 1 ? Transforms() : Transforms{regroup(axis, net.key_heads, group, head_size)};
  };
  const Transforms rows = reordered(0, net.value_head_dim);
  qwen::ValueHeadOrder order{.per_head = reordered(0, 1), .columns = reordered(1, net.value_head_dim)};
  if (group != 1) order.qkv_rows = {split(0, {2 * net.key_dim, net.value_dim}), only(1, rows[0]), concatenate(0)};
  module.linear("in_proj_qkv", "attn_qkv", net.qkv_dim(), hidden_size, false, order.qkv_rows);
  module.linear("in_proj_z", "attn_gate", net.value_dim, hidden_size, false, rows);
  module.linear("in_proj_a", "ssm_alpha", net.value_heads, hidden_size, false, order.per_head);
  module.linear("in_proj_b", "ssm_beta", net.value_heads, hidden_size, false, order.per_head);
  qwen::delta_net(module, order);
}

void dense_mlp(const Module& mlp) { gated_mlp(mlp, mlp.config().size("intermediate_size")); }

void sparse_mlp(const Module& mlp) {
  qwen::routed_experts(mlp, {.writes_stacks = true});
  qwen::shared_expert(mlp);
}

void text_weights(const Module& model, void (*mlp)(const Module&)) {
  qwen::hybrid_weights(model, linear_attention, mlp);
  model.leave_out_all("visual.", kVisionLeftOut);
  model.root().child("visual.", "v.").leave_out(kVisionLeftOut);  // Ollama's files include the tower.
}

void dense_weights(const Module& model) { text_weights(model, dense_mlp); }
void sparse_weights(const Module& model) { text_weights(model, sparse_mlp); }

// The released models have this prefix, and transformers reads it in a model without a vision tower too.
constexpr std::string_view kBody = "model.language_model.";

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"qwen3_5_text", "qwen3_5"},
           .classes = {"Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration", "Qwen3_5TextModel", "Qwen3_5Model"},
           .architecture = "qwen35",
           .tokenizer_class = "Qwen3_5Tokenizer",
           .defaults = R"({"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32,
               "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768,
               "rms_norm_eps": 1e-6, "vocab_size": 248320, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
               "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
               "linear_num_key_heads": 16, "linear_num_value_heads": 32, "attn_output_gate": true,
               "output_gate_type": "swish", "mrope_section": [11, 11, 10]})",
           .body = kBody,
           .keys = dense_keys,
           .weights = dense_weights},
          {.model_types = {"qwen3_5_moe_text", "qwen3_5_moe"},
           .classes = {"Qwen3_5MoeForCausalLM", "Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeTextModel",
                       "Qwen3_5MoeModel"},
           .architecture = "qwen35moe",
           .tokenizer_class = "Qwen3_5Tokenizer",
           .defaults = R"({"hidden_size": 2048, "num_hidden_layers": 40, "num_attention_heads": 16,
               "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
               "vocab_size": 248320, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
               "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
               "linear_num_key_heads": 16, "linear_num_value_heads": 32, "attn_output_gate": true,
               "output_gate_type": "swish", "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512,
               "shared_expert_intermediate_size": 512, "mrope_section": [11, 11, 10]})",
           .aliases = {qwen::kNumExperts},
           .body = kBody,
           .keys = sparse_keys,
           .weights = sparse_weights}};
}

}  // namespace ferry::models::qwen3_5
