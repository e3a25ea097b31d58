// Granite 4. Each layer has attention or a Mamba-2 mixer, and then a shared MLP, with or without experts beside it.
// llama.cpp runs a model that has no Mamba layers under Granite 3's architectures.
#include <algorithm>

#include "models/families/granite.h"
#include "models/families/hybrid.h"
#include "models/families/mamba2.h"

namespace ferry::models::granite_hybrid {
namespace {

using hybrid::LayerMask;

constexpr std::string_view kArchitecture = "granitehybrid";
constexpr mamba2::ConfigKeys kMixer = {.heads = "mamba_n_heads",
                                       .head_dim = "mamba_d_head",
                                       .state_size = "mamba_d_state",
                                       .groups = "mamba_n_groups",
                                       .conv_kernel = "mamba_d_conv",
                                       .conv_bias = "mamba_conv_bias",
                                       .projection_bias = "mamba_proj_bias"};

LayerMask attention_layers(const Hyperparameters& config) {
  if (!config.has("layer_types")) return LayerMask(config.layers());
  LayerMask attends;
  for (const size_t kind :
       config.layer_kinds("layer_types", {"attention", "full_attention", "mamba", "linear_attention"}))
    attends.push_back(kind < 2);
  return attends;
}

bool has_mamba(const Hyperparameters& config) { return std::ranges::count(attention_layers(config), false) != 0; }
bool has_experts(const Hyperparameters& config) { return config.count("num_local_experts") != 0; }

void mlp_keys(Keys& keys) {
  constexpr std::string_view kSharedKey = "expert_shared_feed_forward_length";
  Hyperparameters& config = keys.config();
  if (keys.to_gguf() ? has_experts(config) : keys.get<uint32_t>("expert_count").value_or(0) != 0) {
    expert_counts(keys);
    keys.size("intermediate_size", "feed_forward_length");
    keys.size("shared_intermediate_size", kSharedKey);
    return;
  }
  // Without experts, the shared MLP is GGUF's ordinary one.
  const uint64_t size = keys.size("shared_intermediate_size", "feed_forward_length");
  keys.ignore({kSharedKey});
  keys.fixed_count("num_local_experts", 0);
  if (keys.to_gguf()) return;
  config.set_count("num_experts_per_tok", 0);
  config.set_count("intermediate_size", size);
}

void position_keys(Keys& keys) {
  constexpr std::string_view kKey = "position_embedding_type";
  Hyperparameters& config = keys.config();
  if (keys.from_gguf()) config.set(kKey, json_text(granite::has_rope(keys.metadata()) ? "rope" : "nope"));
  if (config.all().text(kKey) != "rope") return hybrid::attention_without_rope(keys);
  whole_head_attention(keys, {.reads_rope_freqs = true});
  if (keys.to_gguf()) keys.set("rope.scaling.finetuned", true);
}

void mamba_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  const uint64_t hidden_size = config.size("hidden_size");
  hybrid::needs_both_kinds(keys, attention_layers(config), has_mamba(config));
  if (keys.to_gguf() && text_of(config.find(kMixer.head_dim)) == "auto")
    config.set_count(kMixer.head_dim, config.size("mamba_expand") * hidden_size / config.size(kMixer.heads));
  const uint64_t inner_size = mamba2::mixer_keys(keys, kMixer);
  if (keys.from_gguf()) config.set_count("mamba_expand", inner_size / hidden_size);
  config.require(config.count("mamba_expand") * hidden_size == inner_size,
                 fmt::format("Mamba heads of {} values in all, which is not mamba_expand * hidden_size", inner_size));
  if (keys.to_gguf() && inner_size != 2 * hidden_size)
    inexact(keys, "llama.cpp refuses a {} model whose mamba_expand is not 2", kArchitecture);
}

void unused_mamba_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  config.require(!has_mamba(config), "a layer without key-value heads, in an architecture that has no Mamba layers");
  keys.ignore({"ssm.conv_kernel", "ssm.state_size", "ssm.group_count", "ssm.time_step_rank", "ssm.inner_size"});
  // transformers checks that the number of heads divides the inner size, even if no layer has them.
  if (keys.from_gguf()) config.set_count(kMixer.heads, 1);
}

void model_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  model_sizes(keys);
  const LayerMask attends = hybrid::attention_sizes(keys, attention_layers(config));
  config.set_layer_kinds("layer_types", attends, "attention", "mamba");
  keys.flag_of_tensor("attention_bias",
                      fmt::format("blk.{}.attn_output.bias", std::ranges::find(attends, true) - attends.begin()));
  keys.positive("rms_norm_eps", "attention.layer_norm_rms_epsilon");
  vocabulary_size(keys);
  silu_activation(keys);
  mlp_keys(keys);
  granite::multipliers(keys);
  position_keys(keys);
  keys.model().family->architecture == kArchitecture ? mamba_keys(keys) : unused_mamba_keys(keys);
}

void model_weights(const Module& model) {
  const Hyperparameters& config = model.config();
  const LayerMask attends = attention_layers(config);
  embedding_norm_and_head(model);
  for (const Module& layer : model.layers()) {
    layer.norm("input_layernorm", "attn_norm", config.size("hidden_size"));
    attends[layer.index()] ? granite::self_attention(layer) : mamba2::mixer(layer.child("mamba."), kMixer);
    layer.norm("post_attention_layernorm", "ffn_norm", config.size("hidden_size"));
    if (has_experts(config)) granite::sparse_moe(layer);
    granite::shared_mlp(layer, has_experts(config) ? "_shexp" : "");
  }
}

Family family(std::string_view architecture, bool (*takes_config)(const Hyperparameters&)) {
  return {.model_types = {"granitemoehybrid"},
          .classes = {"GraniteMoeHybridForCausalLM", "GraniteMoeHybridModel"},
          .architecture = architecture,
          .tokenizer_class = "PreTrainedTokenizerFast",
          .defaults = R"({"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
              "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "vocab_size": 32000,
              "embedding_multiplier": 1, "attention_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1,
              "num_local_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 1024, "mamba_n_heads": 128,
              "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_head": "auto", "mamba_d_conv": 4, "mamba_expand": 2,
              "mamba_conv_bias": true, "bos_token_id": 1, "eos_token_id": 2})",
          .aliases = {{"layers_block_type", "layer_types"}},
          .keys = model_keys,
          .weights = model_weights,
          .takes_config = takes_config};
}

}  // namespace

// A config goes to the first of these that takes it.
std::vector<Family> families() {
  return {family(kArchitecture, has_mamba), family("granitemoe", has_experts), family("granite", nullptr)};
}

}  // namespace ferry::models::granite_hybrid
