// Qwen2-MoE (which includes Qwen1.5-MoE) and Qwen3-MoE. Only the first has a shared expert.
#include "models/families/qwen_experts.h"

namespace ferry::models::qwen_moe {
namespace {

// With use_sliding_window, all of Qwen3-MoE's layers slide. In Qwen2-MoE, transformers 4 and 5 read max_window_layers
// in opposite ways, so only layer_types can tell that no layer does.
void window(Keys& keys, bool reads_layer_types) {
  if (keys.from_gguf()) return unsupported_window(keys);
  Windows windows = windows_from_config(keys.config());
  if (!reads_layer_types || keys.config().list("layer_types").empty())
    windows.slides.assign(windows.slides.size(), windows.size != 0);
  shorten_context_to(windows, keys);
}

void qwen2_keys(Keys& keys) {
  qwen::sparse_decoder_sizes(keys);
  qwen::shared_expert_size(keys);
  qwen::routing(keys, false);
  silu_activation(keys);
  attention_bias(keys, "qkv_bias");
  whole_head_attention(keys);
  heads_fill_hidden_size(keys);
  window(keys, true);
}

void qwen3_keys(Keys& keys) {
  qwen::sparse_decoder_sizes(keys);
  qwen::routing(keys, true);
  silu_activation(keys);
  whole_head_attention(keys);
  window(keys, false);
}

void sparse_layer(const Module& layer, const Attention& options) {
  qwen::norms_and_attention(layer, options);
  qwen::routed_experts(layer.child("mlp."));
}

void qwen2_weights(const Module& model) {
  embedding_norm_and_head(model, Module::Tying::kUnsupported);
  for (const Module& layer : model.layers()) {
    sparse_layer(layer, {.has_qkv_bias = model.config().flag("qkv_bias")});
    qwen::shared_expert(layer.child("mlp."));
  }
}

void qwen3_weights(const Module& model) {
  embedding_norm_and_head(model);
  for (const Module& layer : model.layers()) sparse_layer(layer, {.has_head_norms = true});
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"qwen2_moe"},
           .classes = {"Qwen2MoeForCausalLM", "Qwen2MoeModel"},
           .architecture = "qwen2moe",
           .tokenizer_class = "Qwen2Tokenizer",
           .defaults = R"({"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
               "num_attention_heads": 16, "num_key_value_heads": 16, "max_position_embeddings": 32768,
               "rms_norm_eps": 1e-6, "vocab_size": 151936, "sliding_window": 4096, "use_sliding_window": false,
               "qkv_bias": true, "num_experts": 60, "num_experts_per_tok": 4, "decoder_sparse_step": 1,
               "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632})",
           .aliases = {qwen::kNumExperts},
           .keys = qwen2_keys,
           .weights = qwen2_weights},
          {.model_types = {"qwen3_moe"},
           .classes = {"Qwen3MoeForCausalLM", "Qwen3MoeModel"},
           .architecture = "qwen3moe",
           .tokenizer_class = "Qwen2Tokenizer",
           .defaults = R"({"hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
               "num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 32768,
               "rms_norm_eps": 1e-6, "vocab_size": 151936, "sliding_window": 4096, "use_sliding_window": false,
               "num_experts": 128, "num_experts_per_tok": 8, "decoder_sparse_step": 1, "moe_intermediate_size": 768})",
           .aliases = {qwen::kNumExperts},
           .keys = qwen3_keys,
           .weights = qwen3_weights}};
}

}  // namespace ferry::models::qwen_moe
