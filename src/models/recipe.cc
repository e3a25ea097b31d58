#include "models/recipe.h"

namespace ferry::models {

std::span<const Recipe> all_recipes() {
  static const Recipe recipes[] = {llama(), mistral(), mixtral(), qwen2(), qwen3(), gemma2(), gemma3()};
  return recipes;
}

std::vector<Key> keys_of(const Recipe& recipe) {
  std::vector<Key> keys = {
      {"num_hidden_layers", "block_count", &Hyperparameters::num_hidden_layers},
      {"max_position_embeddings", "context_length", &Hyperparameters::max_position_embeddings},
      {"hidden_size", "embedding_length", &Hyperparameters::hidden_size},
      {"intermediate_size", "feed_forward_length", &Hyperparameters::intermediate_size},
      {"num_attention_heads", "attention.head_count", &Hyperparameters::num_attention_heads},
      {"rms_norm_eps", "attention.layer_norm_rms_epsilon", &Hyperparameters::rms_norm_eps},
      // These three may be absent. They are then derived from the other keys, or from the embedding's shape.
      {"num_key_value_heads", "attention.head_count_kv", &Hyperparameters::num_key_value_heads, 0},
      {"head_dim", "attention.key_length", &Hyperparameters::head_dim, 0},
      {"vocab_size", "vocab_size", &Hyperparameters::vocab_size, 0},
  };
  keys.insert(keys.end(), recipe.keys.begin(), recipe.keys.end());
  return keys;
}

std::vector<Weight> common_outer_weights() {
  return {{"model.embed_tokens.weight", "token_embd.weight", {kVocabSize, kHiddenSize}},
          {"model.norm.weight", "output_norm.weight", {kHiddenSize}},
          {kHead, "output.weight", {kVocabSize, kHiddenSize}}};
}

std::vector<Weight> common_attention_weights(GgufLayout qk_layout) {
  return {{"input_layernorm.weight", "attn_norm.weight", {kHiddenSize}},
          {"self_attn.q_proj.weight", "attn_q.weight", {kQueryDim, kHiddenSize}, qk_layout},
          {"self_attn.k_proj.weight", "attn_k.weight", {kKeyValueDim, kHiddenSize}, qk_layout},
          {"self_attn.v_proj.weight", "attn_v.weight", {kKeyValueDim, kHiddenSize}},
          {"self_attn.o_proj.weight", "attn_output.weight", {kHiddenSize, kQueryDim}}};
}

std::vector<Weight> common_mlp_weights() {
  return {{"post_attention_layernorm.weight", "ffn_norm.weight", {kHiddenSize}},
          {"mlp.gate_proj.weight", "ffn_gate.weight", {kIntermediateSize, kHiddenSize}},
          {"mlp.up_proj.weight", "ffn_up.weight", {kIntermediateSize, kHiddenSize}},
          {"mlp.down_proj.weight", "ffn_down.weight", {kHiddenSize, kIntermediateSize}}};
}

std::vector<Weight> joined(std::initializer_list<std::vector<Weight>> tables) {
  std::vector<Weight> rows;
  for (const std::vector<Weight>& table : tables) rows.insert(rows.end(), table.begin(), table.end());
  return rows;
}

}  // namespace ferry::models
