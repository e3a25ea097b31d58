#include "models/families/deepseek_moe.h"

namespace ferry::models::deepseek_moe {
namespace {

constexpr std::string_view kMtpCount = "num_nextn_predict_layers";
constexpr uint64_t kMostMtpLayers = 64;

// The router picks experts from the `used` best of `count` groups.
struct Groups {
  uint64_t count = 1;
  uint64_t used = 1;
};

// Returns a single group if the groups never change which experts are picked. llama.cpp aborts if all groups are used.
Groups effective_groups(const Groups& groups, const Hyperparameters& config, Gating gating) {
  const uint64_t experts = config.size("num_local_experts");
  const uint64_t picked = config.size("num_experts_per_tok");
  if (groups.count <= 1) return {};
  config.require(experts % groups.count == 0 && groups.used != 0 && groups.used <= groups.count,
                 fmt::format("{} experts in {} groups, of which {} are used", experts, groups.count, groups.used));
  if (groups.used == groups.count || picked == experts) return {};
  const uint64_t size = experts / groups.count;
  config.require(picked <= groups.used * size,
                 fmt::format("{} experts for each token, from groups that have {} in all", picked, groups.used * size));
  config.require(size > 1 || gating == Gating::kSoftmax, "groups of one expert, which have no two best to score by");
  return groups;
}

Groups groups_from_config(const Hyperparameters& config, Gating gating) {
  if (gating == Gating::kSoftmax) {
    const std::string method = config.text("topk_method");
    if (method == "greedy") return {};
    if (method != "group_limited_greedy") config.refuse("topk_method", "greedy or group_limited_greedy");
    // The n best experts always lie in the n groups that have the best experts.
    if (config.size("num_experts_per_tok") <= config.size("topk_group")) return {};
  }
  return {config.count("n_group"), config.count("topk_group")};
}

void router_keys(Keys& keys, Gating gating) {
  keys.multiplier("routed_scaling_factor", "expert_weights_scale");
  if (keys.get<uint32_t>(kGatingKey) != 0U) keys.derived(kGatingKey, static_cast<uint64_t>(gating));
  if (gating == Gating::kSoftmax) {
    // transformers' DeepSeek-V2 never normalizes the weights of the experts, whatever its config says.
    keys.fixed_flag("norm_topk_prob", false);
    keys.derived_value("expert_weights_norm", false);
    keys.fixed("scoring_func", {"softmax"});
  } else {
    keys.flag("norm_topk_prob", "expert_weights_norm");
    keys.fixed("scoring_func", {"sigmoid"});
    keys.fixed("topk_method", {"noaux_tc"});
  }
  group_keys(keys, gating);
}

// The tensors tell how many MTP layers there are, since transformers drops them and leaves their number in the config.
void mtp_to_gguf(Keys& keys) {
  const uint64_t layers = keys.config().layers();
  uint64_t count = 0;
  while (count < kMostMtpLayers && keys.in_folder(fmt::format("layers.{}.eh_proj.weight", layers + count))) ++count;
  keys.config().set_count(kMtpCount, mtp_blocks(keys, count));
}

void mtp_weights(const Module& layer) {
  const uint64_t hidden_size = layer.config().size("hidden_size");
  const Shape vocabulary = {layer.config().size("vocab_size"), hidden_size};
  const Module mtp = layer.child("", "nextn.");
  mtp.linear("eh_proj", "eh_proj", hidden_size, 2 * hidden_size);
  mtp.norm("enorm", "enorm", hidden_size);
  mtp.norm("hnorm", "hnorm", hidden_size);
  const auto add_if_present = [&](std::string_view folder, std::string_view gguf, const Shape& shape) {
    if (mtp.in_folder(folder) || mtp.in_gguf(gguf)) mtp.add(folder, gguf, shape);
  };
  add_if_present("embed_tokens.weight", "embed_tokens.weight", vocabulary);
  add_if_present("shared_head.head.weight", "shared_head_head.weight", vocabulary);
  add_if_present("shared_head.norm.weight", "shared_head_norm.weight", {hidden_size});
}

}  // namespace

void group_keys(Keys& keys, Gating gating) {
  constexpr std::string_view kCountKey = "expert_group_count";
  constexpr std::string_view kUsedKey = "expert_group_used_count";
  Hyperparameters& config = keys.config();
  const Groups stated =
      keys.to_gguf() ? groups_from_config(config, gating)
                     : Groups{keys.get<uint32_t>(kCountKey).value_or(1), keys.get<uint32_t>(kUsedKey).value_or(1)};
  const Groups groups = effective_groups(stated, config, gating);
  if (gating == Gating::kSoftmax && groups.count > 1) {
    inexact(keys,
            "with group_limited_greedy, transformers scores a group of experts by its best one and llama.cpp by its "
            "two best, so some tokens go to other experts");
  }
  if (keys.from_gguf()) {
    config.set_count("n_group", groups.count);
    config.set_count("topk_group", groups.used);
    if (gating == Gating::kSoftmax)
      config.set("topk_method", json_text(groups.count > 1 ? "group_limited_greedy" : "greedy"));
  } else if (groups.count < config.size("num_local_experts")) {  // llama.cpp aborts otherwise.
    keys.set_count(kCountKey, groups.count);
    keys.set_count(kUsedKey, groups.used);
  }
}

void moe_keys(Keys& keys, Gating gating) {
  expert_counts(keys);
  keys.size("moe_intermediate_size", "expert_feed_forward_length");
  if (keys.count("n_shared_experts", "expert_shared_count") == 0)
    fail<UnsupportedError>("llama.cpp cannot run a {} model with no shared expert", keys.model().family->architecture);
  keys.ignore({"expert_shared_feed_forward_length"});
  keys.count("first_k_dense_replace", "leading_dense_block_count");
  keys.fixed_count("moe_layer_freq", 1);
  router_keys(keys, gating);
}

void mlp_or_moe(const Module& layer, Gating gating) {
  const Hyperparameters& config = layer.config();
  const Module mlp = layer.child("mlp.");
  if (layer.index() < config.count("first_k_dense_replace")) return gated_mlp(mlp, config.size("intermediate_size"));
  const uint64_t count = config.size("num_local_experts");
  const uint64_t expert_size = config.size("moe_intermediate_size");
  mlp.linear("gate", "ffn_gate_inp", count, config.size("hidden_size"));
  if (gating == Gating::kSigmoid) mlp.add("gate.e_score_correction_bias", "exp_probs_b.bias", {count});
  experts(mlp.child("experts."), expert_size);
  gated_mlp(mlp.child("shared_experts."), expert_size * config.size("n_shared_experts"), "_shexp");
}

void mtp_keys(Keys& keys, bool loads_mtp) {
  Hyperparameters& config = keys.config();
  if (keys.to_gguf()) return loads_mtp ? mtp_to_gguf(keys) : config.set_count(kMtpCount, 0);
  const uint64_t count = mtp_blocks(keys);
  // Newer llama.cpp loads a file that counts the MTP layers and lacks their tensors.
  const bool is_stored = keys.find_tensor(fmt::format("blk.{}.nextn.eh_proj.weight", config.layers())) != nullptr;
  config.set_count(kMtpCount, is_stored ? count : 0);
}

std::vector<Module> layers_with_mtp(const Module& model) {
  const Hyperparameters& config = model.config();
  // When transformers 5 saves Kimi K2.5, it renames the text model's layers along with those of the vision tower.
  const std::string_view prefix = model.in_folder("blocks.0.input_layernorm.weight") ? "blocks." : "layers.";
  std::vector<Module> layers = model.layers(prefix, config.layers() + config.count(kMtpCount));
  for (const Module& layer : std::span(layers).subspan(config.layers())) mtp_weights(layer);
  for (uint64_t index = layers.size(); index < config.layers() + kMostMtpLayers; ++index) {
    const Module layer = model.layer(prefix, index);
    if (!layer.in_folder("eh_proj.weight")) break;
    layer.leave_out("the layers for multi-token prediction are left out; the model's logits do not depend on them");
  }
  return layers;
}

}  // namespace ferry::models::deepseek_moe
