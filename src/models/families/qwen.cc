// Qwen2 (which includes Qwen2.5), and the dense Qwen3.
#include "models/recipe.h"

namespace ferry::models {

Recipe qwen2() {
  return {.model_type = "qwen2",
          .classes = {"Qwen2ForCausalLM", "Qwen2Model"},
          .architecture = "qwen2",
          .tokenizer_class = "Qwen2Tokenizer",
          .defaults = R"({"hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
              "num_attention_heads": 32, "num_key_value_heads": 32, "max_position_embeddings": 32768,
              "rms_norm_eps": 1e-6, "vocab_size": 151936, "sliding_window": 4096, "use_sliding_window": false,
              "max_window_layers": 28})",
          .fixed_settings = {silu()},
          .outer = common_outer_weights(),
          .layer = joined({common_attention_weights(),
                           {{"self_attn.q_proj.bias", "attn_q.bias", {kQueryDim}},
                            {"self_attn.k_proj.bias", "attn_k.bias", {kKeyValueDim}},
                            {"self_attn.v_proj.bias", "attn_v.bias", {kKeyValueDim}}},
                           common_mlp_weights()}),
          .has_sliding_window = true,
          .allows_any_head_dim = false};
}

Recipe qwen3() {
  return {.model_type = "qwen3",
          .classes = {"Qwen3ForCausalLM", "Qwen3Model"},
          .architecture = "qwen3",
          .tokenizer_class = "Qwen2Tokenizer",
          .defaults = R"({"hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
              "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 32768,
              "rms_norm_eps": 1e-6, "vocab_size": 151936, "sliding_window": 4096, "use_sliding_window": false,
              "max_window_layers": 28})",
          .fixed_settings = {silu()},
          .outer = common_outer_weights(),
          .layer = joined({common_attention_weights(),
                           {{"self_attn.q_norm.weight", "attn_q_norm.weight", {kHeadDim}},
                            {"self_attn.k_norm.weight", "attn_k_norm.weight", {kHeadDim}}},
                           common_mlp_weights()}),
          .has_sliding_window = true};
}

}  // namespace ferry::models
