// Nemotron-H, which includes Nemotron Nano 2 and Nemotron 3. Each layer has a norm and only one of a Mamba-2 mixer, an
// attention without RoPE, an MLP and a block of experts. The MLPs have no gate, and their activation is a squared ReLU.
#include <algorithm>

#include "models/checkpoint_names.h"
#include "models/families/deepseek_moe.h"
#include "models/families/hybrid.h"
#include "models/families/mamba2.h"

namespace ferry::models::nemotron_h {
namespace {

using hybrid::LayerMask;

// A pattern has one of these letters for each layer.
constexpr char kMamba = 'M';
constexpr char kAttention = '*';
constexpr char kMlp = '-';
constexpr char kMoe = 'E';
constexpr std::string_view kPatternKey = "hybrid_override_pattern";

constexpr std::string_view kDraftLeftOut = "the layers for multi-token prediction are left out";
constexpr mamba2::ConfigKeys kMixer = {.heads = "mamba_num_heads",
                                       .head_dim = "mamba_head_dim",
                                       .state_size = "ssm_state_size",
                                       .groups = "n_groups",
                                       .conv_kernel = "conv_kernel",
                                       .conv_bias = "use_conv_bias",
                                       .projection_bias = "use_bias"};

// transformers 5 saves a list of layer types in place of the pattern, and the list wins.
std::string pattern_of(const Hyperparameters& config) {
  constexpr std::pair<std::string_view, char> kLetters[] = {{"mamba", kMamba},
                                                            {"linear_attention", kMamba},
                                                            {"attention", kAttention},
                                                            {"full_attention", kAttention},
                                                            {"mlp", kMlp},
                                                            {"moe", kMoe}};
  std::string pattern;
  for (const Json& type : config.list("layer_types")) {
    const auto* row = std::ranges::find(kLetters, text_of(&type), &std::pair<std::string_view, char>::first);
    if (row == std::end(kLetters)) config.refuse("layer_types", "a list of mamba, attention, mlp and moe");
    pattern += row->second;
  }
  if (pattern.empty()) pattern = config.all().text(kPatternKey);
  if (pattern.empty() || pattern.find_first_not_of({kMamba, kAttention, kMlp, kMoe}) != std::string::npos)
    config.refuse(kPatternKey, "one of M, *, - and E for each layer");
  return pattern;
}

bool has_experts(const Hyperparameters& config) { return pattern_of(config).find(kMoe) != std::string::npos; }

LayerMask layers_with(std::string_view pattern, char letter) {
  LayerMask mask;
  for (const char one : pattern) mask.push_back(one == letter);
  return mask;
}

// Maps the pattern, and the sizes that express it in GGUF. `feed_forward` is kMlp or kMoe.
void layer_keys(Keys& keys, char feed_forward, std::string_view size_key) {
  Hyperparameters& config = keys.config();
  std::string pattern = keys.to_gguf() ? pattern_of(config) : "";
  if (keys.to_gguf()) config.set_count("num_hidden_layers", pattern.size());
  model_sizes(keys);
  const LayerMask attends = hybrid::attention_sizes(keys, layers_with(pattern, kAttention));
  const LayerMask feeds =
      hybrid::size_by_layer(keys, size_key, "feed_forward_length", layers_with(pattern, feed_forward));
  if (keys.to_gguf()) return hybrid::needs_both_kinds(keys, attends, pattern.find(kMamba) != std::string::npos);
  mtp_blocks(keys);
  for (uint64_t i = 0; i < config.layers(); ++i) pattern += feeds[i] ? feed_forward : attends[i] ? kAttention : kMamba;
  config.set(kPatternKey, json_text(pattern));
}

void common_keys(Keys& keys) {
  keys.positive("layer_norm_epsilon", "attention.layer_norm_rms_epsilon");
  vocabulary_size(keys);
  keys.fixed("mlp_hidden_act", {"relu2"});
  keys.fixed("mamba_hidden_act", {"silu", "swish"});
  keys.fixed_empty("sliding_window");
  hybrid::attention_without_rope(keys);
  mamba2::mixer_keys(keys, kMixer);
}

void dense_keys(Keys& keys) {
  layer_keys(keys, kMlp, "intermediate_size");
  common_keys(keys);
  keys.flag_of_tensor("mlp_bias", fmt::format("blk.{}.ffn_up.bias", pattern_of(keys.config()).find(kMlp)));
}

// Ollama's files lack the key, and have their own names for the two projections.
void latent_size(Keys& keys) {
  constexpr std::string_view kKey = "moe_latent_size";
  Hyperparameters& config = keys.config();
  if (keys.to_gguf() ? config.has(kKey) : keys.get<uint32_t>(kKey).value_or(0) != 0) keys.size(kKey, kKey);
  const Tensor* projection =
      keys.find_tensor(fmt::format("blk.{}.ffn_latent_in.weight", pattern_of(config).find(kMoe)));
  if (projection != nullptr && projection->shape().size() == 2) config.set_count(kKey, projection->shape()[0]);
}

void moe_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  if (keys.to_gguf() && pattern_of(config).find(kMlp) != std::string::npos) {
    fail<UnsupportedError>("{}: llama.cpp cannot run a Nemotron-H that has both MLP layers and layers of experts",
                           printable(keys.context().where));
  }
  layer_keys(keys, kMoe, "moe_intermediate_size");
  common_keys(keys);
  expert_counts(keys);
  deepseek_moe::group_keys(keys, Gating::kSigmoid);
  keys.size("moe_intermediate_size", "expert_feed_forward_length");
  keys.size("moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length");
  keys.count("n_shared_experts", "expert_shared_count", 1);
  keys.flag("norm_topk_prob", "expert_weights_norm");
  keys.multiplier("routed_scaling_factor", "expert_weights_scale");
  latent_size(keys);
  keys.fixed_flag("mlp_bias", false);
}

void mlp(const Module& module, uint64_t size, std::string_view suffix, bool has_bias) {
  const uint64_t hidden_size = module.config().size("hidden_size");
  module.linear("up_proj", fmt::format("ffn_up{}", suffix), size, hidden_size, has_bias);
  module.linear("down_proj", fmt::format("ffn_down{}", suffix), hidden_size, size, has_bias);
}

// Adds one matrix of all experts. The released files have them one by one, and transformers 5 has a stack.
void expert_matrices(const Module& module, std::string_view name, std::string_view gguf, uint64_t rows,
                     uint64_t columns) {
  const uint64_t count = module.config().size("num_local_experts");
  if (module.in_folder(name)) return module.add(name, gguf, {count, rows, columns});
  module.add_group(slots_of_experts(module, name, {rows, columns}), {std::string(gguf)}, {stack(count)});
}

// With moe_latent_size, the routed experts work in a smaller space, between two projections.
void sparse_moe(const Module& module) {
  const Hyperparameters& config = module.config();
  const uint64_t count = config.size("num_local_experts");
  const uint64_t size = config.size("moe_intermediate_size");
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t input_size = config.has("moe_latent_size") ? config.size("moe_latent_size") : hidden_size;
  module.linear("gate", "ffn_gate_inp", count, hidden_size);
  module.add("gate.e_score_correction_bias", "exp_probs_b.bias", {count});
  if (config.has("moe_latent_size")) {
    const bool is_ollamas = module.in_gguf("ffn_latent_in.weight");
    module.linear("fc1_latent_proj", is_ollamas ? "ffn_latent_in" : "ffn_latent_down", input_size, hidden_size);
    module.linear("fc2_latent_proj", is_ollamas ? "ffn_latent_out" : "ffn_latent_up", hidden_size, input_size);
  }
  expert_matrices(module.child("experts."), "up_proj", "ffn_up_exps.weight", size, input_size);
  expert_matrices(module.child("experts."), "down_proj", "ffn_down_exps.weight", input_size, size);
  mlp(module.child("shared_experts."), config.size("moe_shared_expert_intermediate_size"), "_shexp", false);
  // Only --allow-inexact lets a model with biases get here.
  if (config.flag("mlp_bias")) {
    for (const std::string_view part : {"shared_experts.", "fc1_latent_proj.", "fc2_latent_proj."})
      module.child(part).leave_out("");
  }
}

void mixer(const Module& module, char letter) {
  const Hyperparameters& config = module.config();
  if (letter == kMamba) mamba2::mixer(module, kMixer);
  // The order of a head's rows has no effect without RoPE, but llama.cpp's converter pairs them.
  if (letter == kAttention) attention(module, {.query_and_key = {pair_rope_rows(config.size("head_dim"))}});
  if (letter == kMlp) mlp(module, config.size("intermediate_size"), "", config.flag("mlp_bias"));
  if (letter == kMoe) sparse_moe(module);
}

void model_weights(const Module& model) {
  const Hyperparameters& config = model.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const std::string pattern = pattern_of(config);
  // Some saves have the embedding's name in the singular.
  model.add(model.in_folder("embedding.weight") ? "embedding.weight" : "embeddings.weight", kGgufEmbedding,
            {config.size("vocab_size"), hidden_size});
  model.norm("norm_f", "output_norm", hidden_size);
  model.head();
  for (const Module& layer : model.layers()) {
    layer.norm("norm", "attn_norm", hidden_size);
    mixer(layer.child("mixer."), pattern[layer.index()]);
  }
  model.leave_out_all("mtp.", kDraftLeftOut);
  for (uint64_t i = pattern.size(); model.layer("layers.", i).in_gguf("nextn.eh_proj.weight"); ++i)
    model.leave_out_all(fmt::format("blk.{}.", i), kDraftLeftOut);
}

// transformers does not tie this family's head to its embedding.
void untie_head(TensorList& tensors, Json& config) {
  const Tensor* embedding = tensors.find("backbone.embeddings.weight");
  if (embedding != nullptr && tensors.find(kHead) == nullptr) tensors.add(embedding->renamed(std::string(kHead)));
  config.set("tie_word_embeddings", json_flag(false));
}

Family family(std::string_view architecture, void (*keys)(Keys&), bool (*takes_config)(const Hyperparameters&)) {
  return {.model_types = {"nemotron_h"},
          .classes = {"NemotronHForCausalLM", "NemotronHModel"},
          .architecture = architecture,
          .tokenizer_class = "PreTrainedTokenizerFast",
          .defaults = R"({"hidden_size": 4096, "intermediate_size": 21504, "num_attention_heads": 32,
              "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 4096, "layer_norm_epsilon": 1e-5,
              "vocab_size": 131072, "mamba_num_heads": 128, "mamba_head_dim": 64, "ssm_state_size": 128, "n_groups": 8,
              "conv_kernel": 4, "use_conv_bias": true, "n_routed_experts": 8, "num_experts_per_tok": 2,
              "n_shared_experts": 1, "moe_intermediate_size": 7688, "moe_shared_expert_intermediate_size": 7688,
              "routed_scaling_factor": 1, "n_group": 1, "topk_group": 1, "norm_topk_prob": true, "bos_token_id": 1,
              "eos_token_id": 2, "pad_token_id": 0})",
          .aliases = {{"layer_types", "layers_block_type"},
                      {"num_local_experts", "n_routed_experts"},
                      {"mamba_n_groups", "n_groups"},
                      {"mamba_d_conv", "conv_kernel"},
                      {"mamba_conv_bias", "use_conv_bias"},
                      {"mamba_dt_limit", "time_step_limit"}},
          .remote_code = {"modeling_nemotron_h.NemotronHForCausalLM", "modeling_nemotron_h.NemotronHModel"},
          .body = "backbone.",
          .embedding = "embeddings.weight",
          .keys = keys,
          .weights = model_weights,
          .takes_config = takes_config,
          .finish_folder = untie_head};
}

}  // namespace

// A config goes to the first of these that takes it.
std::vector<Family> families() {
  return {family("nemotron_h_moe", moe_keys, has_experts), family("nemotron_h", dense_keys, nullptr)};
}

}  // namespace ferry::models::nemotron_h
