// Gemma 2, and the text model of Gemma 3. Their norms multiply by 1 + weight, and GGUF stores that sum.
#include "models/decoder.h"

namespace ferry::models::gemma {
namespace {

void activation_and_heads(Keys& keys) {
  keys.fixed("hidden_activation", {"gelu_pytorch_tanh", "gelu_new", "gelu_fast"});
  keys.fixed_flag("use_bidirectional_attention", false);
  whole_heads(keys);
}

void gemma_window(Keys& keys, const PeriodicWindow& how) {
  const std::optional<uint64_t> period = period_of(periodic_window(keys, how).slides);
  // transformers before 4.53 reads this key instead of layer_types.
  if (keys.from_gguf() && period) keys.config().set_count("sliding_window_pattern", *period);
}

// Attention scores are divided by the square root of query_pre_attn_scalar, for which GGUF has no key. llama.cpp takes
// head_dim, except in a 27B model, which it recognizes by the number of layers.
void query_scalar(Keys& keys, uint64_t layers_of_27b) {
  constexpr std::string_view kKey = "query_pre_attn_scalar";
  Hyperparameters& config = keys.config();
  const uint64_t scalar = config.layers() == layers_of_27b
                              ? config.size("hidden_size") / config.size("num_attention_heads")
                              : config.size("head_dim");
  if (keys.from_gguf()) config.set_count(kKey, scalar);
  if (config.real(kKey) != static_cast<float>(scalar))
    inexact(keys, "GGUF cannot hold the {} {}, and llama.cpp takes {}", kKey, config.real(kKey), scalar);
}

void gemma2_keys(Keys& keys) {
  const uint64_t head_dim = decoder_sizes(keys);
  keys.positive_or_null("attn_logit_softcapping", "attn_logit_softcapping", 50);
  keys.positive_or_null("final_logit_softcapping", "final_logit_softcapping", 30);
  activation_and_heads(keys);
  rope_keys(keys, head_dim);
  gemma_window(keys, {.period = 2, .assumed_size = 4096});
  query_scalar(keys, 46);
}

constexpr PeriodicWindow kGemma3Window{.period = 6, .has_local_rope = true};

// The sliding layers have their own RoPE base, and no scaling.
void gemma3_rope_to_gguf(Keys& keys, uint64_t head_dim, float local_base) {
  const Windows windows = windows_from_config(keys.config(), kGemma3Window.period);
  Rope rope = rope_from_config(keys.config(), head_dim, keys);
  // A model whose layers all slide runs with full attention, so its only RoPE must be that of the sliding layers.
  if (!windows.has_layer(false)) rope = {.theta = local_base};
  if (windows.has_layer(true) && rope.attention_factor != 1)
    inexact(keys, "llama.cpp applies the RoPE's attention_factor to the sliding layers too");
  rope_to_gguf(rope, head_dim, {}, keys);
}

void gemma3_keys(Keys& keys) {
  constexpr std::string_view kLocalBase = "rope_local_base_freq";
  Hyperparameters& config = keys.config();
  const uint64_t head_dim = decoder_sizes(keys);
  keys.positive_or_null("final_logit_softcapping", "final_logit_softcapping");
  keys.fixed_empty("attn_logit_softcapping");
  if (const std::optional<float> nested = local_base_freq_from_config(config, keys))
    config.set(kLocalBase, json_real(*nested));
  const float local_base = keys.positive(kLocalBase, "rope.freq_base_swa", 1e4F);
  activation_and_heads(keys);
  if (keys.to_gguf()) gemma3_rope_to_gguf(keys, head_dim, local_base);
  if (keys.from_gguf()) rope_keys(keys, head_dim);
  gemma_window(keys, kGemma3Window);
  query_scalar(keys, 62);
}

void gemma_weights(const Module& model, bool is_gemma_3) {
  const uint64_t hidden_size = model.config().size("hidden_size");
  model.embedding();
  model.norm("norm", "output_norm", hidden_size, {plus_one()});
  if (is_gemma_3) model.head();
  for (const Module& layer : model.layers()) {
    layer.norm("input_layernorm", "attn_norm", hidden_size, {plus_one()});
    attention(layer.child("self_attn."));
    layer.norm("post_attention_layernorm", "post_attention_norm", hidden_size, {plus_one()});
    layer.norm("pre_feedforward_layernorm", "ffn_norm", hidden_size, {plus_one()});
    gated_mlp(layer.child("mlp."), model.config().size("intermediate_size"));
    layer.norm("post_feedforward_layernorm", "post_ffw_norm", hidden_size, {plus_one()});
    if (is_gemma_3) head_norms(layer.child("self_attn."), {plus_one()});
  }
}

void gemma2_weights(const Module& model) { gemma_weights(model, false); }

void gemma3_weights(const Module& model) { gemma_weights(model, true); }

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"gemma2"},
           .classes = {"Gemma2ForCausalLM", "Gemma2Model"},
           .architecture = "gemma2",
           .tokenizer_class = "GemmaTokenizer",
           .defaults = R"({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
               "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 8192,
               "rms_norm_eps": 1e-6, "vocab_size": 256000, "tie_word_embeddings": true, "sliding_window": 4096,
               "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50, "final_logit_softcapping": 30,
               "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0})",
           .keys = gemma2_keys,
           .weights = gemma2_weights},
          {.model_types = {"gemma3_text", "gemma3"},
           .classes = {"Gemma3ForCausalLM", "Gemma3ForConditionalGeneration", "Gemma3TextModel"},
           .architecture = "gemma3",
           .tokenizer_class = "GemmaTokenizer",
           .defaults = R"({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
               "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
               "rms_norm_eps": 1e-6, "vocab_size": 262208, "tie_word_embeddings": true, "sliding_window": 4096,
               "query_pre_attn_scalar": 256, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
               "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0})",
           .keys = gemma3_keys,
           .weights = gemma3_weights}};
}

}  // namespace ferry::models::gemma
