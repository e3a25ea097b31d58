// MiniMax-M2 and its successors M2.x. Each layer has experts with a sigmoid router, and normalizes its queries and its
// keys across all heads at once.
#include "models/decoder.h"

namespace ferry::models::minimax {
namespace {

// The released configs give the rotated part of a head as rotary_dim. transformers prefers partial_rotary_factor.
uint64_t rotary_dim(Keys& keys, uint64_t head_dim) {
  Hyperparameters& config = keys.config();
  if (config.has("rotary_dim") && !config.has("partial_rotary_factor")) {
    const double share = static_cast<double>(config.size("rotary_dim")) / static_cast<double>(head_dim);
    config.set("partial_rotary_factor", {Json::Kind::kNumber, "", fmt::format("{}", share), {}});
  }
  const uint64_t dims = partial_rotary_dim(keys, head_dim);
  if (keys.from_gguf()) config.set_count("rotary_dim", dims);
  return dims;
}

void m2_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  const uint64_t head_dim = decoder_sizes(keys);
  silu_activation(keys);
  keys.derived("attention.value_length", head_dim);
  rope_keys(keys, rotary_dim(keys, head_dim));
  unsupported_window(keys);
  expert_counts(keys);
  keys.derived("expert_feed_forward_length", config.size("intermediate_size"));
  keys.derived(kGatingKey, static_cast<uint64_t>(Gating::kSigmoid));
  keys.ignore({"expert_weights_norm", "expert_weights_scale"});
  // Only MiniMax's own code reads these settings. transformers and llama.cpp have them built in.
  keys.fixed("scoring_func", {"sigmoid"});
  keys.fixed("qk_norm_type", {"per_layer"});
  for (const std::string_view key : {"use_qk_norm", "use_routing_bias"}) {
    if (keys.from_gguf() || config.has(key)) keys.fixed_flag(key, true);
  }
}

void m2_weights(const Module& model) {
  const Hyperparameters& config = model.config();
  const uint64_t hidden_size = config.size("hidden_size");
  embedding_norm_and_head(model, Module::Tying::kUnsupported);
  for (const Module& layer : model.layers()) {
    layer.norm("input_layernorm", "attn_norm", hidden_size);
    const Module self_attn = layer.child("self_attn.");
    attention(self_attn);
    self_attn.norm("q_norm", "attn_q_norm", config.size("num_attention_heads") * config.size("head_dim"));
    self_attn.norm("k_norm", "attn_k_norm", config.size("num_key_value_heads") * config.size("head_dim"));
    layer.norm("post_attention_layernorm", "ffn_norm", hidden_size);
    // transformers 5 calls the block of experts "mlp", unlike the released files.
    const Module moe = layer.child(layer.in_folder("mlp.gate.weight") ? "mlp." : "block_sparse_moe.");
    moe.linear("gate", "ffn_gate_inp", config.size("num_local_experts"), hidden_size);
    moe.add("e_score_correction_bias", "exp_probs_b.bias", {config.size("num_local_experts")});
    experts(moe.child("experts."), config.size("intermediate_size"), {.gate = "w1", .up = "w3", .down = "w2"});
  }
}

}  // namespace

std::vector<Family> families() {
  // Some copies of MiniMax-M2 have the model_type of its predecessor, and only their class tells them apart.
  return {{.model_types = {"minimax_m2", "minimax"},
           .classes = {"MiniMaxM2ForCausalLM", "MiniMaxM2Model"},
           .architecture = "minimax-m2",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = R"({"hidden_size": 3072, "intermediate_size": 1536, "num_hidden_layers": 62,
               "num_attention_heads": 48, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 196608,
               "rms_norm_eps": 1e-6, "vocab_size": 200064, "rope_theta": 5e6, "num_local_experts": 256,
               "num_experts_per_tok": 8, "bos_token_id": 200034, "eos_token_id": 200020})",
           .aliases = {{"num_experts", "num_local_experts"}},
           .remote_code = {"modeling_minimax_m2.MiniMaxM2ForCausalLM", "modeling_minimax_m2.MiniMaxM2Model"},
           .keys = m2_keys,
           .weights = m2_weights}};
}

}  // namespace ferry::models::minimax
