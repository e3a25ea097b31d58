// Gemma 2, and the text model of Gemma 3. Their norms multiply by 1 + weight, and GGUF stores that sum.
#include "models/families/gemma.h"

namespace ferry::models::gemma {
namespace {

void gemma_window(Keys& keys, const PeriodicWindow& how) {
  const std::optional<uint64_t> period = period_of(periodic_window(keys, how).slides);
  // transformers before 4.53 reads this key instead of layer_types.
  if (keys.from_gguf() && period) keys.config().set_count("sliding_window_pattern", *period);
}

void gemma2_keys(Keys& keys) {
  const uint64_t head_dim = decoder_sizes(keys);
  keys.positive_or_null("attn_logit_softcapping", "attn_logit_softcapping", 50);
  keys.positive_or_null("final_logit_softcapping", "final_logit_softcapping", 30);
  gelu_activation(keys);
  keys.fixed_flag(kBidirectional, false);
  whole_heads(keys);
  rope_keys(keys, head_dim);
  gemma_window(keys, {.period = 2, .assumed_size = 4096});
  query_scalar(keys, 46);
}

constexpr PeriodicWindow kGemma3Window{.period = kGemma3Period, .has_local_rope = true};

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
  decoder_sizes(keys);
  keys.positive_or_null("final_logit_softcapping", "final_logit_softcapping");
  keys.fixed_empty("attn_logit_softcapping");
  const float local_base = local_rope_base(keys);
  gelu_activation(keys);
  keys.fixed_flag(kBidirectional, false);
  whole_heads(keys);
  global_rope(keys, local_base);
  gemma_window(keys, kGemma3Window);
  query_scalar(keys, 62);
}

void gemma2_weights(const Module& model) { body_weights(model, false); }

void gemma3_weights(const Module& model) {
  body_weights(model, true);
  model.head();
}

}  // namespace

void gelu_activation(Keys& keys) { keys.fixed("hidden_activation", {"gelu_pytorch_tanh", "gelu_new", "gelu_fast"}); }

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

float local_rope_base(Keys& keys) {
  constexpr std::string_view kLocalBase = "rope_local_base_freq";
  if (const std::optional<float> nested = local_base_freq_from_config(keys.config(), keys))
    keys.config().set(kLocalBase, json_real(*nested));
  return keys.positive(kLocalBase, "rope.freq_base_swa", 1e4F);
}

void global_rope(Keys& keys, float local_base) {
  const uint64_t head_dim = keys.config().size("head_dim");
  if (keys.to_gguf()) return gemma3_rope_to_gguf(keys, head_dim, local_base);
  rope_keys(keys, head_dim);
}

void body_weights(const Module& model, bool has_head_norms) {
  const uint64_t hidden_size = model.config().size("hidden_size");
  model.embedding();
  model.norm("norm", "output_norm", hidden_size, {plus_one()});
  for (const Module& layer : model.layers()) {
    layer.norm("input_layernorm", "attn_norm", hidden_size, {plus_one()});
    attention(layer.child("self_attn."));
    layer.norm("post_attention_layernorm", "post_attention_norm", hidden_size, {plus_one()});
    layer.norm("pre_feedforward_layernorm", "ffn_norm", hidden_size, {plus_one()});
    gated_mlp(layer.child("mlp."), model.config().size("intermediate_size"));
    layer.norm("post_feedforward_layernorm", "post_ffw_norm", hidden_size, {plus_one()});
    if (has_head_norms) head_norms(layer.child("self_attn."), {plus_one()});
  }
}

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
           .defaults = kGemma3Defaults,
           .keys = gemma3_keys,
           .weights = gemma3_weights,
           .takes_config = [](const Hyperparameters& config) { return !config.flag(kBidirectional); }}};
}

}  // namespace ferry::models::gemma
