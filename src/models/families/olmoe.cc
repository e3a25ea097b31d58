// OLMoE has experts in every layer, and normalizes its queries and keys across all heads at once.
#include "models/decoder.h"

namespace ferry::models::olmoe {
namespace {

void keys(Keys& keys) {
  decoder_sizes(keys);
  silu_activation(keys);
  heads_fill_hidden_size(keys);
  whole_head_attention(keys);
  unsupported_window(keys);
  // llama.cpp takes the keys' norm to be as long as the hidden state.
  if (keys.to_gguf() && keys.config().size("num_key_value_heads") != keys.config().size("num_attention_heads")) {
    fail<UnsupportedError>("{}: llama.cpp cannot load an OLMoE whose num_key_value_heads is not num_attention_heads",
                           printable(keys.context().where));
  }
  // llama.cpp loads the attention's biases, but its graph does not add them.
  keys.fixed_flag("attention_bias", false);
  keys.fixed_empty("clip_qkv");
  expert_counts(keys);
  keys.fixed_flag("norm_topk_prob", false);
}

void weights(const Module& model) {
  const Hyperparameters& config = model.config();
  const uint64_t hidden_size = config.size("hidden_size");
  embedding_norm_and_head(model, Module::Tying::kUnsupported);
  for (const Module& layer : model.layers()) {
    layer.norm("input_layernorm", "attn_norm", hidden_size);
    attention(layer.child("self_attn."));
    layer.norm("self_attn.q_norm", "attn_q_norm", hidden_size);
    layer.norm("self_attn.k_norm", "attn_k_norm",
               hidden_size / config.size("num_attention_heads") * config.size("num_key_value_heads"));
    layer.norm("post_attention_layernorm", "ffn_norm", hidden_size);
    layer.linear("mlp.gate", "ffn_gate_inp", config.size("num_local_experts"), hidden_size);
    experts(layer.child("mlp.experts."), config.size("intermediate_size"));
  }
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"olmoe"},
           .classes = {"OlmoeForCausalLM", "OlmoeModel"},
           .architecture = "olmoe",
           .tokenizer_class = "GPTNeoXTokenizer",
           .defaults = R"({"hidden_size": 2048, "intermediate_size": 2048, "num_hidden_layers": 16,
               "num_attention_heads": 16, "max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "vocab_size": 50304,
               "num_experts": 64, "num_experts_per_tok": 8})",
           .aliases = {{.usual = "num_local_experts", .own = "num_experts"}},
           .keys = keys,
           .weights = weights}};
}

}  // namespace ferry::models::olmoe
