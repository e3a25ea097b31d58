// Phi-3, and Phi-3.5, Phi-4 and Phi-4-mini, which are saved as a Phi-3.
//
// Their only RoPE scaling is LongRoPE, which has two lists of frequency factors. transformers takes the long list once
// a text exceeds the original context length, and llama.cpp takes it if the context that it was started with does.
#include <algorithm>
#include <cmath>

#include "models/decoder.h"

namespace ferry::models::phi3 {
namespace {

constexpr std::string_view kOriginalContext = "original_max_position_embeddings";
constexpr std::string_view kOriginalContextKey = "rope.scaling.original_context_length";
constexpr std::string_view kAttentionFactorKey = "rope.scaling.attn_factor";

// The names of one list of frequency factors.
struct FactorList {
  std::string_view key;
  std::string_view tensor;
};
constexpr FactorList kFactorLists[] = {{"long_factor", "rope_factors_long.weight"},
                                       {"short_factor", "rope_factors_short.weight"}};

bool is_positive(float value) { return value > 0 && std::isfinite(value); }

// Returns the attention factor that transformers takes if the config states none.
float implied_attention_factor(const Hyperparameters& config, std::optional<float> stated_factor = {}) {
  const auto original = static_cast<double>(config.size(kOriginalContext));
  const double factor =
      stated_factor ? *stated_factor : static_cast<double>(config.size("max_position_embeddings")) / original;
  return factor <= 1 ? 1 : static_cast<float>(std::sqrt(1 + std::log(factor) / std::log(original)));
}

// Returns RoPE's base and the original context length, which are read as in any other family.
Rope unscaled_rope(const Keys& keys, uint64_t dims) {
  Hyperparameters config = keys.config();
  for (const std::string_view key : {"rope_scaling", "rope_parameters"}) {
    Json parameters = config.all().part(key).json();
    if (!parameters.items.empty()) parameters.set("rope_type", json_text("default"));
    config.set(key, std::move(parameters));
  }
  return rope_from_config(config, dims, keys);
}

void longrope_to_gguf(Keys& keys, uint64_t dims) {
  const Rope rope = unscaled_rope(keys, dims);
  keys.config().set_count(kOriginalContext, rope.original_context);
  keys.set("rope.freq_base", rope.theta);
  keys.set(kOriginalContextKey, rope.original_context);
  const Config parameters = rope_parameters(keys.config());
  const std::string type = rope_type(parameters);
  if (type.empty()) return;
  // In this family, transformers reads "su" and "yarn" as older names of LongRoPE.
  if (type != "longrope" && type != "su" && type != "yarn")
    return inexact(keys, "a Phi-3 has no RoPE scaling {}, and the output runs with none", quote(type));
  for (const auto& [key, tensor] : kFactorLists) {
    std::vector<float> factors;
    for (const Json& item : parameters.list(key)) factors.push_back(parse_number<float>(item.text).value_or(0));
    if (factors.size() != dims / 2 || !std::ranges::all_of(factors, is_positive))
      parameters.refuse(key, fmt::format("{} numbers above 0", dims / 2));
    keys.set_vector(tensor, std::move(factors));
  }
  const float attention_factor =
      parameters.real("attention_factor").value_or(implied_attention_factor(keys.config(), parameters.real("factor")));
  if (!is_positive(attention_factor)) parameters.refuse("attention_factor", "above 0");
  keys.set(kAttentionFactorKey, attention_factor);
}

// llama.cpp applies no factors in place of a tensor that the GGUF lacks.
Json factors_from_gguf(Keys& keys, std::string_view tensor, uint64_t count) {
  std::vector<float> factors = keys.get_vector(tensor, count);
  if (!std::ranges::all_of(factors, is_positive))
    fail<FormatError>("tensor {} has a value that is not above 0, or not finite", quote(tensor));
  factors.resize(count, 1);
  Json list = json_array();
  for (const float factor : factors) list.items.push_back(json_real(factor));
  return list;
}

void refuse_other_scaling(Keys& keys) {
  const float factor = keys.get<float>("rope.scaling.factor").value_or(0);
  if (keys.get<std::string>("rope.scaling.type") != "none" && factor != 0 && factor != 1)
    inexact(keys, "transformers' Phi-3 has no linear or YaRN scaling, so it runs without the RoPE factor {}", factor);
  keys.ignore({"rope.scaling.finetuned", "rope.scaling.yarn_attn_factor", "rope.scaling.yarn_ext_factor",
               "rope.scaling.yarn_beta_fast", "rope.scaling.yarn_beta_slow"});
}

void longrope_from_gguf(Keys& keys, uint64_t dims) {
  Hyperparameters& config = keys.config();
  keys.positive("rope_theta", "rope.freq_base", Rope().theta);
  keys.size(kOriginalContext, kOriginalContextKey, config.size("max_position_embeddings"));
  refuse_other_scaling(keys);
  const float attention_factor = keys.get<float>(kAttentionFactorKey).value_or(1);
  if (!is_positive(attention_factor))
    fail<FormatError>("metadata key {} is {}", quote(keys.full_name(kAttentionFactorKey)), attention_factor);
  const auto is_stored = [&](const FactorList& list) { return keys.find_tensor(list.tensor) != nullptr; };
  if (attention_factor == 1 && std::ranges::none_of(kFactorLists, is_stored)) return config.set("rope_scaling", Json());
  Json scaling = json_object({{"type", json_text("longrope")}});
  for (const auto& [key, tensor] : kFactorLists) scaling.set(key, factors_from_gguf(keys, tensor, dims / 2));
  // transformers 4 refuses a fourth member, so this one is stated only if it has to be.
  if (!(std::abs(attention_factor - implied_attention_factor(config)) <= 1e-6F * attention_factor))
    scaling.set("attention_factor", json_real(attention_factor));
  config.set("rope_scaling", std::move(scaling));
}

// In transformers all layers slide. llama.cpp reads the window, where 0 means none, but never applies it.
void window_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  const uint64_t size = keys.count("sliding_window", kWindowKey);
  if (keys.to_gguf()) return shorten_context_to({size, {size != 0}}, keys);
  if (size >= config.size("max_position_embeddings")) return;
  if (size != 0)
    warn(keys.on_warning, "the config gets no sliding_window, since llama.cpp ignores the GGUF's {}", size);
  config.set("sliding_window", Json());
}

void phi3_keys(Keys& keys) {
  const uint64_t head_dim = decoder_sizes(keys);
  heads_fill_hidden_size(keys);
  keys.derived("attention.value_length", head_dim);
  silu_activation(keys);
  const uint64_t dims = partial_rotary_dim(keys, head_dim);
  keys.to_gguf() ? longrope_to_gguf(keys, dims) : longrope_from_gguf(keys, dims);
  window_keys(keys);
}

// llama.cpp's converter keeps the query, key and value projections in one matrix, but its loader also takes three.
void fused_attention(const Module& module) {
  const Hyperparameters& config = module.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t query_dim = config.size("num_attention_heads") * config.size("head_dim");
  const uint64_t kv_dim = config.size("num_key_value_heads") * config.size("head_dim");
  if (module.in_gguf("attn_q.weight")) {
    module.add_group({{"qkv_proj.weight", {query_dim + 2 * kv_dim, hidden_size}}},
                     {"attn_q.weight", "attn_k.weight", "attn_v.weight"}, {split(0, {query_dim, kv_dim, kv_dim})});
  } else {
    module.linear("qkv_proj", "attn_qkv", query_dim + 2 * kv_dim, hidden_size);
  }
  module.linear("o_proj", "attn_output", hidden_size, query_dim);
}

void phi3_weights(const Module& model) {
  const uint64_t hidden_size = model.config().size("hidden_size");
  const uint64_t intermediate_size = model.config().size("intermediate_size");
  embedding_norm_and_head(model);
  for (const Module& layer : model.layers()) {
    layer.norm("input_layernorm", "attn_norm", hidden_size);
    fused_attention(layer.child("self_attn."));
    layer.norm("post_attention_layernorm", "ffn_norm", hidden_size);
    layer.linear("mlp.gate_up_proj", "ffn_up", 2 * intermediate_size, hidden_size);
    layer.linear("mlp.down_proj", "ffn_down", hidden_size, intermediate_size);
  }
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"phi3"},
           .classes = {"Phi3ForCausalLM", "Phi3Model"},
           .architecture = "phi3",
           .tokenizer_class = "LlamaTokenizer",
           .defaults = R"({"hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32,
               "num_attention_heads": 32, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
               "rms_norm_eps": 1e-5, "vocab_size": 32064, "bos_token_id": 1, "eos_token_id": 32000,
               "pad_token_id": 32000})",
           .remote_code = {"modeling_phi3.Phi3ForCausalLM", "modeling_phi3.Phi3Model"},
           .keys = phi3_keys,
           .weights = phi3_weights}};
}

}  // namespace ferry::models::phi3
