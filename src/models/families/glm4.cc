// The dense GLM-4. transformers calls the first models "glm", and llama.cpp runs them as "chatglm". Those from
// GLM-4-0414 on are "glm4" in both, and also normalize the output of each attention and each MLP.
//
// transformers' RoPE pairs neighbouring rows in these families, as llama.cpp's does, so no rows are reordered.
#include "models/decoder.h"

namespace ferry::models::glm4 {
namespace {

constexpr std::string_view kDefaults = R"({"hidden_size": 4096, "intermediate_size": 13696, "num_hidden_layers": 40,
    "num_attention_heads": 32, "num_key_value_heads": 2, "head_dim": 128, "max_position_embeddings": 131072,
    "rms_norm_eps": 1.5625e-7, "vocab_size": 151552, "attention_bias": true, "partial_rotary_factor": 0.5,
    "eos_token_id": [151329, 151336, 151338], "pad_token_id": 151329})";

void glm4_keys(Keys& keys) {
  const uint64_t head_dim = decoder_sizes(keys);
  keys.derived("attention.value_length", head_dim);
  silu_activation(keys);
  attention_bias(keys);
  rope_keys(keys, partial_rotary_dim(keys, head_dim));
  unsupported_window(keys);
}

void glm_keys(Keys& keys) {
  glm4_keys(keys);
  heads_fill_hidden_size(keys);
}

void glm_weights(const Module& model) {
  const Hyperparameters& config = model.config();
  const uint64_t hidden_size = config.size("hidden_size");
  embedding_norm_and_head(model);
  for (const Module& layer : model.layers()) {
    layer.norm("input_layernorm", "attn_norm", hidden_size);
    attention(layer.child("self_attn."), {.has_qkv_bias = config.flag("attention_bias")});
    layer.norm("post_attention_layernorm", "ffn_norm", hidden_size);
    layer.linear("mlp.gate_up_proj", "ffn_up", 2 * config.size("intermediate_size"), hidden_size);
    layer.linear("mlp.down_proj", "ffn_down", hidden_size, config.size("intermediate_size"));
  }
}

void glm4_weights(const Module& model) {
  glm_weights(model);
  for (const Module& layer : model.layers()) {
    layer.norm("post_self_attn_layernorm", "post_attention_norm", model.config().size("hidden_size"));
    layer.norm("post_mlp_layernorm", "post_ffw_norm", model.config().size("hidden_size"));
  }
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"glm4"},
           .classes = {"Glm4ForCausalLM", "Glm4Model"},
           .architecture = "glm4",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = kDefaults,
           .keys = glm4_keys,
           .weights = glm4_weights},
          {.model_types = {"glm"},
           .classes = {"GlmForCausalLM", "GlmModel"},
           .architecture = "chatglm",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = kDefaults,
           .keys = glm_keys,
           .weights = glm_weights}};
}

}  // namespace ferry::models::glm4
