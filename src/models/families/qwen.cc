// Qwen2 (which includes Qwen2.5), and the dense Qwen3. reranker.h has what makes a reranker of a Qwen3.
#include "models/classifier.h"
#include "models/decoder.h"

namespace ferry::models::qwen {
namespace {

void shared_keys(Keys& keys) {
  decoder_sizes(keys);
  silu_activation(keys);
  whole_head_attention(keys);
  unsupported_window(keys);
}

void qwen2_keys(Keys& keys) {
  shared_keys(keys);
  heads_fill_hidden_size(keys);
}

void qwen3_keys(Keys& keys) {
  classifier_keys(keys);
  shared_keys(keys);
}

void qwen2_weights(const Module& model) { llama_like(model, {.has_qkv_bias = true}); }
void qwen3_weights(const Module& model) {
  llama_like(model, {.has_head_norms = true});
  if (is_classifier(model.config())) classifier_output(model.root(), "score", false);
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"qwen2"},
           .classes = {"Qwen2ForCausalLM", "Qwen2Model"},
           .embedder_class = "Qwen2Model",
           .architecture = "qwen2",
           .tokenizer_class = "Qwen2Tokenizer",
           .defaults = R"({"hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
               "num_attention_heads": 32, "num_key_value_heads": 32, "max_position_embeddings": 32768,
               "rms_norm_eps": 1e-6, "vocab_size": 151936, "sliding_window": 4096, "use_sliding_window": false,
               "max_window_layers": 28})",
           .keys = qwen2_keys,
           .weights = qwen2_weights},
          {.model_types = {"qwen3"},
           .classes = {"Qwen3ForCausalLM", "Qwen3Model", "Qwen3ForSequenceClassification"},
           .embedder_class = "Qwen3Model",
           .architecture = "qwen3",
           .tokenizer_class = "Qwen2Tokenizer",
           .defaults = R"({"hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
               "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 32768,
               "rms_norm_eps": 1e-6, "vocab_size": 151936, "sliding_window": 4096, "use_sliding_window": false,
               "max_window_layers": 28})",
           .keys = qwen3_keys,
           .weights = qwen3_weights}};
}

}  // namespace ferry::models::qwen
