// Seed-OSS is built like Llama, with biases on its queries, keys and values.
#include "models/decoder.h"

namespace ferry::models::seed_oss {
namespace {

void keys(Keys& keys) {
  decoder_sizes(keys);
  silu_activation(keys);
  whole_head_attention(keys);
  unsupported_window(keys);
  attention_bias(keys);
  // llama.cpp loads no other biases in this architecture.
  keys.fixed_flag("attention_out_bias", false);
  keys.fixed_flag("mlp_bias", false);
}

void weights(const Module& model) {
  const Hyperparameters& config = model.config();
  const uint64_t hidden_size = config.size("hidden_size");
  embedding_norm_and_head(model);
  for (const Module& layer : model.layers()) {
    layer.norm("input_layernorm", "attn_norm", hidden_size);
    attention(layer.child("self_attn."), {.has_qkv_bias = config.flag("attention_bias")});
    // Most architectures call this norm ffn_norm.
    layer.norm("post_attention_layernorm", "post_attention_norm", hidden_size);
    gated_mlp(layer.child("mlp."), config.size("intermediate_size"));
  }
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"seed_oss"},
           .classes = {"SeedOssForCausalLM", "SeedOssModel"},
           .architecture = "seed_oss",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = R"({"hidden_size": 4096, "intermediate_size": 27648, "num_hidden_layers": 64,
               "num_attention_heads": 80, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 524288,
               "rms_norm_eps": 1e-6, "vocab_size": 155136, "attention_bias": true})",
           .keys = keys,
           .weights = weights}};
}

}  // namespace ferry::models::seed_oss
