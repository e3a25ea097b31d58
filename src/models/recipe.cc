#include "models/recipe.h"

namespace ferry::recipes {

std::span<const Recipe> all_recipes() {
  static const Recipe recipes[] = {llama(), mistral(), mixtral(), qwen2(), qwen3(), gemma2(), gemma3()};
  return recipes;
}

std::vector<Key> keys_of(const Recipe& recipe) {
  std::vector<Key> keys = {
      {"num_hidden_layers", "block_count", &Settings::layers},
      {"max_position_embeddings", "context_length", &Settings::context},
      {"hidden_size", "embedding_length", &Settings::width},
      {"intermediate_size", "feed_forward_length", &Settings::hidden},
      {"num_attention_heads", "attention.head_count", &Settings::heads},
      {"rms_norm_eps", "attention.layer_norm_rms_epsilon", &Settings::norm_epsilon},
      // These three may be absent. They are then derived from the other keys, or from the embedding's shape.
      {"num_key_value_heads", "attention.head_count_kv", &Settings::kv_heads, 0},
      {"head_dim", "attention.key_length", &Settings::head_size, 0},
      {"vocab_size", "vocab_size", &Settings::vocabulary, 0},
  };
  keys.insert(keys.end(), recipe.keys.begin(), recipe.keys.end());
  return keys;
}

std::vector<Weight> usual_outer() {
  return {{"model.embed_tokens.weight", "token_embd.weight", {kVocabulary, kWidth}},
          {"model.norm.weight", "output_norm.weight", {kWidth}},
          {kHead, "output.weight", {kVocabulary, kWidth}}};
}

std::vector<Weight> usual_attention(Layout of_queries_and_keys) {
  return {{"input_layernorm.weight", "attn_norm.weight", {kWidth}},
          {"self_attn.q_proj.weight", "attn_q.weight", {kQueries, kWidth}, of_queries_and_keys},
          {"self_attn.k_proj.weight", "attn_k.weight", {kKeys, kWidth}, of_queries_and_keys},
          {"self_attn.v_proj.weight", "attn_v.weight", {kKeys, kWidth}},
          {"self_attn.o_proj.weight", "attn_output.weight", {kWidth, kQueries}}};
}

std::vector<Weight> usual_feed_forward() {
  return {{"post_attention_layernorm.weight", "ffn_norm.weight", {kWidth}},
          {"mlp.gate_proj.weight", "ffn_gate.weight", {kHidden, kWidth}},
          {"mlp.up_proj.weight", "ffn_up.weight", {kHidden, kWidth}},
          {"mlp.down_proj.weight", "ffn_down.weight", {kWidth, kHidden}}};
}

std::vector<Weight> joined(std::initializer_list<std::vector<Weight>> tables) {
  std::vector<Weight> rows;
  for (const std::vector<Weight>& table : tables) rows.insert(rows.end(), table.begin(), table.end());
  return rows;
}

}  // namespace ferry::recipes
