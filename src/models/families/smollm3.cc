// SmolLM3, which is a Llama with no RoPE in some layers. llama.cpp has it built in that these are every fourth.
#include "models/decoder.h"

namespace ferry::models::smollm3 {
namespace {

constexpr uint64_t kInterval = 4;

// Returns which layers have RoPE if every `interval`th has none.
std::vector<bool> rope_layers(uint64_t layers, uint64_t interval) { return sliding_layers(layers, interval); }

// Despite its name, no_rope_layers has a 1 for each layer with RoPE. transformers ignores items past the last layer.
std::vector<bool> rope_layers_of(const Hyperparameters& config) {
  constexpr std::string_view kKey = "no_rope_layers";
  if (!config.has(kKey)) return rope_layers(config.layers(), config.size("no_rope_layer_interval"));
  const std::span<const Json> items = config.list(kKey);
  std::vector<bool> has_rope(config.layers());
  for (size_t i = 0; i < has_rope.size(); ++i) {
    const std::optional<bool> flag = i < items.size() ? flag_of(&items[i]) : std::nullopt;
    if (!flag) config.refuse(kKey, fmt::format("0 or 1, {} times", has_rope.size()));
    has_rope[i] = *flag;
  }
  return has_rope;
}

// If the config lists no layer_types, use_sliding_window makes the layers without RoPE slide.
Windows windows_of(const Hyperparameters& config, const std::vector<bool>& has_rope) {
  Windows windows{config.count("sliding_window"), std::vector<bool>(has_rope.size())};
  if (windows.size == 0) return windows;
  if (config.has("layer_types")) {
    const std::vector<size_t> kinds = config.layer_kinds("layer_types", {"sliding_attention", "full_attention"});
    for (size_t i = 0; i < kinds.size(); ++i) windows.slides[i] = kinds[i] == 0;
  } else if (config.flag("use_sliding_window")) {
    windows.slides = has_rope;
    windows.slides.flip();
  }
  return windows;
}

void smollm3_keys(Keys& keys) {
  const Hyperparameters& config = keys.config();
  decoder_sizes(keys);
  silu_activation(keys);
  keys.fixed_flag("attention_bias", false);
  keys.fixed_flag("mlp_bias", false);
  whole_head_attention(keys);
  if (keys.from_gguf()) {
    keys.config().set_count("no_rope_layer_interval", kInterval);
    return unsupported_window(keys);
  }
  const std::vector<bool> has_rope = rope_layers_of(config);
  if (has_rope != rope_layers(config.layers(), kInterval))
    inexact(keys, "GGUF cannot say which layers have no RoPE, and llama.cpp takes one layer in {}", kInterval);
  shorten_context_to(windows_of(config, has_rope), keys);
}

void smollm3_weights(const Module& model) {
  llama_like(model, {.query_and_key = {pair_rope_rows(model.config().size("head_dim"))}});
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"smollm3"},
           .classes = {"SmolLM3ForCausalLM", "SmolLM3Model"},
           .architecture = "smollm3",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = R"({"hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36,
               "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32768,
               "rms_norm_eps": 1e-6, "vocab_size": 128256, "tie_word_embeddings": true, "rope_theta": 2e6,
               "no_rope_layer_interval": 4, "bos_token_id": 128000, "eos_token_id": 128001, "pad_token_id": 128004})",
           .keys = smollm3_keys,
           .weights = smollm3_weights}};
}

}  // namespace ferry::models::smollm3
