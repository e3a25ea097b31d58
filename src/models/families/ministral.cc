// Ministral 3 and Devstral 2, which llama.cpp runs as "mistral3". They are a Mistral with YaRN, whose queries at
// position p are multiplied by 1 + llama_4_scaling_beta * ln(1 + floor(p / original_max_position_embeddings)).
//
// llama.cpp's converter also writes Mistral Small 3.1 and 3.2 as "mistral3". Those files have no key for that beta, and
// come back as a plain Mistral.
#include <cmath>

#include "models/decoder.h"
#include "models/families/llama.h"

namespace ferry::models::ministral {
namespace {

constexpr RopeSupport kSupport{.reads_rope_freqs = true, .reads_yarn_betas = true};
constexpr std::string_view kBeta = "llama_4_scaling_beta";
constexpr std::string_view kOriginalContext = "original_max_position_embeddings";
constexpr std::string_view kBetaKey = "attention.temperature_scale";
// This key holds mscale_all_dim. llama.cpp divides YaRN's attention factor by the one for that mscale.
constexpr std::string_view kMscaleKey = "rope.scaling.yarn_log_multiplier";

// transformers takes these if the config has no RoPE parameters at all.
constexpr std::string_view kDefaultRope = R"({"rope_type": "yarn", "rope_theta": 1e6, "factor": 16,
    "original_max_position_embeddings": 16384, "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1})";

void scaled_rope_to_gguf(Keys& keys, uint64_t head_dim) {
  Hyperparameters& config = keys.config();
  if (!config.has("rope_parameters") && !config.has("rope_scaling"))
    config.set("rope_parameters", parse_json(kDefaultRope, "ministral3", {}));
  const Config parameters = rope_parameters(config);
  Rope rope = rope_from_config(config, head_dim, keys);
  // A YaRN that does not truncate may be written as frequency factors, and llama.cpp then ignores kMscaleKey.
  if (rope.scaling == Rope::Scaling::kYarn && rope.truncates) {
    const float mscale = std::max(parameters.real("mscale_all_dim").value_or(0), 0.0F);
    keys.set(kMscaleKey, mscale);
    rope.attention_factor *= yarn_attention_factor(rope.factor, mscale);
    if (std::abs(rope.attention_factor - 1) < 1e-6F) rope.attention_factor = 1;
  }
  rope_to_gguf(rope, head_dim, kSupport, keys);
  keys.set("rope.scaling.original_context_length", rope.original_context);
  keys.set(kBetaKey, parameters.real(kBeta).value_or(0));
}

// Returns the RoPE parameters in the form of transformers 5, without their base.
Json scaling_from_gguf(Keys& keys, Rope rope) {
  const float mscale = keys.get<float>(kMscaleKey).value_or(0);
  if (!(mscale >= 0) || std::isinf(mscale))
    fail<FormatError>("metadata key {} is {}", quote(keys.full_name(kMscaleKey)), mscale);
  if (keys.get<std::string>("rope.scaling.type") != "yarn") return rope_scaling_of(rope, keys.config());
  // Unless the GGUF has a further attention factor, the two mscales imply the whole of it.
  const bool is_implied = rope.attention_factor == 1;
  if (!is_implied) rope.attention_factor /= yarn_attention_factor(rope.factor, mscale);
  Json scaling = rope_scaling_of(rope, keys.config());
  if (!is_implied)
    scaling.set("attention_factor", json_real(rope.attention_factor * yarn_attention_factor(rope.factor)));
  scaling.set("mscale", json_real(1));
  scaling.set("mscale_all_dim", json_real(mscale));
  return scaling;
}

void scaled_rope_from_gguf(Keys& keys, uint64_t head_dim) {
  const Rope rope = rope_from_gguf(head_dim, kSupport, keys);
  Json parameters = scaling_from_gguf(keys, rope);
  if (parameters.items.empty()) parameters = json_object({{"rope_type", json_text("default")}});
  parameters.set("rope_theta", json_real(rope.theta));

  const float beta = keys.get<float>(kBetaKey).value_or(0);
  if (!std::isfinite(beta)) fail<FormatError>("metadata key {} is {}", quote(keys.full_name(kBetaKey)), beta);
  parameters.set(kBeta, json_real(beta));
  const auto step = static_cast<int64_t>(
      keys.get_size("rope.scaling.original_context_length", keys.config().size("max_position_embeddings")));
  if (parameters.find(kOriginalContext) == nullptr) parameters.set(kOriginalContext, json_integer(step));
  if (beta != 0 && integer_of(parameters.find(kOriginalContext)) != step)
    inexact(keys, "transformers has one {} for both {} and the queries' scale", kOriginalContext, kRopeFreqsName);
  keys.config().set("rope_parameters", std::move(parameters));
}

// Maps everything but the RoPE's base and scaling. Returns head_dim.
uint64_t sizes_and_attention(Keys& keys) {
  const uint64_t head_dim = decoder_sizes(keys);
  silu_activation(keys);
  whole_heads(keys);
  unsupported_window(keys);
  return head_dim;
}

void ministral3_keys(Keys& keys) {
  const uint64_t head_dim = sizes_and_attention(keys);
  keys.to_gguf() ? scaled_rope_to_gguf(keys, head_dim) : scaled_rope_from_gguf(keys, head_dim);
}

void mistral_keys(Keys& keys) { rope_keys(keys, sizes_and_attention(keys), kSupport); }

bool is_ministral3(const Metadata& metadata) {
  const auto has = [&](std::string_view key) { return metadata.find(fmt::format("mistral3.{}", key)) != nullptr; };
  return has(kBetaKey) || has(kMscaleKey);
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"ministral3"},
           .classes = {"Ministral3ForCausalLM", "Ministral3Model"},
           .architecture = "mistral3",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = R"({"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 34,
               "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144,
               "rms_norm_eps": 1e-5, "vocab_size": 131072, "sliding_window": null, "bos_token_id": 1,
               "eos_token_id": 2, "pad_token_id": 11})",
           .keys = ministral3_keys,
           .weights = llama::mistral_weights,
           .takes_gguf = is_ministral3},
          // This row only reads GGUFs. A Mistral's folder is written as "llama", which older builds run too.
          {.model_types = {"mistral"},
           .classes = {"MistralForCausalLM"},
           .architecture = "mistral3",
           .tokenizer_class = "LlamaTokenizer",
           .defaults = llama::kMistralDefaults,
           .keys = mistral_keys,
           .weights = llama::mistral_weights,
           .takes_config = [](const Hyperparameters& /*config*/) { return false; }}};
}

}  // namespace ferry::models::ministral
