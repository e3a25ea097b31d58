// EmbeddingGemma: a Gemma 3 whose tokens attend in both directions. dense.h maps the two layers after its pooling.
#include "models/families/gemma.h"

namespace ferry::models::embedding_gemma {
namespace {

// In both formats, a token sees those that are at most sliding_window / 2 places away. transformers halves the value as
// it loads the config, so only the value in the file counts.
void symmetric_window(Keys& keys) {
  Hyperparameters& config = keys.config();
  if (keys.from_gguf()) {
    const uint64_t period = keys.get<uint32_t>(kWindowPatternKey).value_or(gemma::kGemma3Period);
    return windows_to_config({keys.get_size(kWindowKey), sliding_layers(config.layers(), period)}, config);
  }
  keys.size("sliding_window", kWindowKey);
  const Windows windows = windows_from_config(config, gemma::kGemma3Period);
  const std::vector<bool>& slides = windows.slides;
  if (!windows.has_layer(true) || !windows.has_layer(false))
    inexact(keys, "llama.cpp aborts unless the layer_types have both sliding_attention and full_attention");
  if (slides == sliding_layers(slides.size(), gemma::kGemma3Period)) return;
  if (const std::optional<uint64_t> period = period_of(slides)) return keys.set_count(kWindowPatternKey, *period);
  inexact(keys, "GGUF cannot hold the config's layer_types, and llama.cpp takes one layer in {} as full",
          gemma::kGemma3Period);
}

void bidirectional_attention(Keys& keys) {
  const Hyperparameters& config = keys.config();
  keys.fixed_flag(gemma::kBidirectional, true);
  // Neither of these two settings has any effect in this architecture.
  config.find("is_causal");
  keys.ignore({"attention.causal"});
  const std::span<const Json> classes = config.list("architectures");
  if (!classes.empty() && !trimmed(classes[0].text).ends_with("Model") && !keys.model().pooling.gives_vector())
    inexact(keys, "with {}, llama.cpp gives embeddings, and no logits", gemma::kBidirectional);
}

void keys(Keys& keys) {
  const uint64_t head_dim = decoder_sizes(keys);
  keys.derived("attention.value_length", head_dim);
  whole_rotary_dim(keys, head_dim);
  keys.fixed_empty("attn_logit_softcapping");
  keys.ignore({"final_logit_softcapping"});
  gemma::gelu_activation(keys);
  gemma::query_scalar(keys);
  gemma::global_rope(keys, gemma::local_rope_base(keys));
  bidirectional_attention(keys);
  symmetric_window(keys);
}

void weights(const Module& model) { gemma::body_weights(model, true); }

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"gemma3_text", "gemma3"},
           .classes = {"Gemma3TextModel", "Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"},
           .architecture = "gemma-embedding",
           .tokenizer_class = "GemmaTokenizer",
           .defaults = gemma::kGemma3Defaults,
           .generates = false,
           .body = "",
           .keys = keys,
           .weights = weights,
           .takes_config = [](const Hyperparameters& config) { return config.flag(gemma::kBidirectional); }}};
}

}  // namespace ferry::models::embedding_gemma
