// OLMo 2 and OLMo 3, which llama.cpp both runs as "olmo2". Their norms follow the attention and the MLP instead of
// preceding them. OLMo 3 adds sliding layers, whose RoPE is never scaled.
#include <cmath>

#include "models/decoder.h"

namespace ferry::models::olmo {
namespace {

constexpr uint64_t kPeriod = 4;
constexpr float kOlmo3Theta = 5e5F;

// Returns head_dim.
uint64_t common_keys(Keys& keys) {
  const uint64_t head_dim = decoder_sizes(keys);
  heads_fill_hidden_size(keys);
  silu_activation(keys);
  keys.fixed_flag("attention_bias", false);
  whole_heads(keys);
  return head_dim;
}

void olmo2_keys(Keys& keys) {
  rope_keys(keys, common_keys(keys));
  unsupported_window(keys);
}

// Returns the RoPE base of the sliding layers, and refuses a config that versions of transformers read differently.
//
// Early versions of transformers 5 saved one flat "rope_parameters" and applied it to all layers, and later versions
// ignore it. transformers 4 gives the sliding layers the top-level "rope_theta", and transformers 5 the default.
float sliding_theta(const Keys& keys, const Rope& full, bool has_sliding_layer) {
  const Config parameters = keys.config().all().part("rope_parameters");
  const std::optional<float> nested = local_base_freq_from_config(keys.config(), keys);
  const bool is_flat = parameters.find("full_attention") == nullptr && parameters.find("sliding_attention") == nullptr;
  const bool has_flat_scaling = is_flat && !rope_type(parameters).empty();
  const bool has_flat_theta = is_flat && parameters.find("rope_theta") != nullptr;
  if (has_flat_scaling || (full.theta != kOlmo3Theta && (has_flat_theta || (has_sliding_layer && !nested)))) {
    inexact(
        keys,
        "versions of transformers differ on this config's RoPE, since rope_parameters has no entries for "
        "full_attention and sliding_attention; the output gives all layers the rope_theta {}, and scales only those "
        "with full attention",
        full.theta);
    return full.theta;
  }
  return nested.value_or(kOlmo3Theta);
}

void olmo3_to_gguf(Keys& keys, uint64_t head_dim) {
  const Windows source = windows_from_config(keys.config(), kPeriod);
  Rope rope = rope_from_config(keys.config(), head_dim, keys);
  const float theta = sliding_theta(keys, rope, source.has_layer(true));
  // A model whose layers all slide runs with full attention, so its only RoPE must be that of the sliding layers.
  if (!source.has_layer(false)) rope = {.theta = theta};
  if (source.has_layer(true) && theta != rope.theta)
    inexact(keys, "llama.cpp gives the sliding layers the rope_theta of the others, {}, and not {}", rope.theta, theta);
  rope_to_gguf(rope, head_dim, {}, keys);
  const Windows output =
      periodic_window(keys, {.period = kPeriod, .has_local_rope = rope.scaling != Rope::Scaling::kNone});
  // llama.cpp ignores a list, but its converter writes one, and other programs read it.
  if (output.has_layer(true) && output.slides == sliding_layers(output.slides.size(), kPeriod))
    keys.set(kWindowPatternKey, output.slides);
}

// transformers 5 needs the nested form to give the sliding layers a base other than the default.
void nest_rope_parameters(const Rope& rope, Hyperparameters& config) {
  const Json sliding = json_object({{"rope_type", json_text("default")}, {"rope_theta", json_real(rope.theta)}});
  Json full = sliding;
  const Json scaling = rope_scaling_of(rope, config);
  for (const Json& member : scaling.items) full.set(member.key, member);
  config.set("rope_parameters", json_object({{"full_attention", full}, {"sliding_attention", sliding}}));
}

void olmo3_from_gguf(Keys& keys, uint64_t head_dim) {
  const Rope rope = rope_keys(keys, head_dim);
  if (rope.theta != kOlmo3Theta) nest_rope_parameters(rope, keys.config());
  // The first converters for OLMo 3 stored YaRN's default attention factor, which llama.cpp applies by itself.
  if (rope.factor > 1 && std::abs(rope.attention_factor - yarn_attention_factor(rope.factor)) < 1e-5F) {
    warn(keys.on_warning,
         "llama.cpp applies this file's YaRN attention factor twice, and so does the folder; to apply it once, as the "
         "released models do, add --metadata {}=1",
         keys.full_name("rope.scaling.attn_factor"));
  }
  const Windows windows = periodic_window(keys, {.period = kPeriod});
  const Value* pattern = keys.find(kWindowPatternKey);
  const bool is_listed = pattern != nullptr && pattern->get_if<std::vector<bool>>() != nullptr;
  if (is_listed && windows.slides != sliding_layers(windows.slides.size(), kPeriod)) {
    inexact(keys, "the folder follows the list {}, but llama.cpp ignores it and takes one layer in {} as full",
            keys.full_name(kWindowPatternKey), kPeriod);
  }
}

void olmo3_keys(Keys& keys) {
  const uint64_t head_dim = common_keys(keys);
  keys.to_gguf() ? olmo3_to_gguf(keys, head_dim) : olmo3_from_gguf(keys, head_dim);
}

void olmo_weights(const Module& model) {
  const Hyperparameters& config = model.config();
  const uint64_t head_dim = config.size("head_dim");
  embedding_norm_and_head(model, Module::Tying::kUnsupported);
  for (const Module& layer : model.layers()) {
    attention(layer.child("self_attn."));
    // These two norms act on all heads together.
    layer.norm("self_attn.q_norm", "attn_q_norm", config.size("num_attention_heads") * head_dim);
    layer.norm("self_attn.k_norm", "attn_k_norm", config.size("num_key_value_heads") * head_dim);
    layer.norm("post_attention_layernorm", "post_attention_norm", config.size("hidden_size"));
    gated_mlp(layer.child("mlp."), config.size("intermediate_size"));
    layer.norm("post_feedforward_layernorm", "post_ffw_norm", config.size("hidden_size"));
  }
}

bool has_no_window(const Metadata& metadata) {
  return metadata.get<uint32_t>("olmo2.attention.sliding_window").value_or(0) == 0;
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"olmo2"},
           .classes = {"Olmo2ForCausalLM", "Olmo2Model"},
           .architecture = "olmo2",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = R"({"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
               "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "vocab_size": 50304,
               "eos_token_id": 50279, "pad_token_id": 1})",
           .keys = olmo2_keys,
           .weights = olmo_weights,
           .takes_gguf = has_no_window},
          {.model_types = {"olmo3"},
           .classes = {"Olmo3ForCausalLM", "Olmo3Model"},
           .architecture = "olmo2",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = R"({"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
               "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "vocab_size": 50304,
               "sliding_window": 4096, "rope_theta": 5e5, "eos_token_id": 50279, "pad_token_id": 1})",
           .keys = olmo3_keys,
           .weights = olmo_weights}};
}

}  // namespace ferry::models::olmo
