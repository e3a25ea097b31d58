#include "models/families/qwen_hybrid.h"

#include <algorithm>

namespace ferry::models::qwen {
namespace {

constexpr std::string_view kInterval = "full_attention_interval";
constexpr std::string_view kLinear = "linear_attention";
constexpr std::string_view kFull = "full_attention";
constexpr std::string_view kMtpLayers = "mtp_num_hidden_layers";

// Ollama's files have a number of key-value heads for each layer, which is 0 in a linear layer. Returns head_dim.
uint64_t attention_sizes(Keys& keys) {
  constexpr std::string_view kKvHeads = "attention.head_count_kv";
  Hyperparameters& config = keys.config();
  keys.size("num_attention_heads", "attention.head_count");
  const Value* stored = keys.find(kKvHeads);
  if (stored == nullptr || !stored->type_name().ends_with("[]")) return head_sizes(keys);
  config.set_count("num_key_value_heads", std::ranges::max(keys.get_per_layer(kKvHeads, config.layers())));
  check_kv_heads(config, config.size("num_key_value_heads"));
  return head_dimension(keys);
}

void delta_net_sizes(Keys& keys) {
  Hyperparameters& config = keys.config();
  keys.size("linear_conv_kernel_dim", "ssm.conv_kernel");
  const uint64_t head_dim = keys.size("linear_key_head_dim", "ssm.state_size");
  const uint64_t key_heads = keys.size("linear_num_key_heads", "ssm.group_count");
  const uint64_t value_heads = keys.size("linear_num_value_heads", "ssm.time_step_rank");
  config.require(
      value_heads % key_heads == 0,
      fmt::format("{} linear value heads, which is no multiple of its {} key heads", value_heads, key_heads));
  if (keys.from_gguf()) config.set_count("linear_value_head_dim", head_dim);
  if (config.size("linear_value_head_dim") != head_dim)
    inexact(keys, "llama.cpp refuses a model whose linear_value_head_dim is not its linear_key_head_dim");
  keys.derived("ssm.inner_size", DeltaNet(config).value_dim);
}

// Returns the number of blocks, which includes the MTP layers.
uint64_t mtp_from_gguf(Keys& keys) {
  Hyperparameters& config = keys.config();
  const uint64_t blocks = config.layers();
  const uint64_t mtp_layers = mtp_blocks(keys);
  // In GGUF, unlike in a folder, an MTP layer may lack its last norm, or have an embedding and a head of its own.
  const auto has = [&](std::string_view name) {
    return keys.find_tensor(fmt::format("blk.{}.nextn.{}.weight", blocks - 1, name)) != nullptr;
  };
  if (mtp_layers == 1 && has("shared_head_norm") && !has("embed_tokens") && !has("shared_head_head"))
    config.set_count(kMtpLayers, 1);
  return blocks;
}

// llama.cpp drafts with a single MTP layer that shares the model's embedding and head. A fine-tune's config often names
// that layer although its checkpoint has none, since transformers does not load it.
void mtp_to_gguf(Keys& keys, bool writes_mtp) {
  Hyperparameters& config = keys.config();
  const bool is_kept = writes_mtp && config.count(kMtpLayers) == 1 && !config.flag("mtp_use_dedicated_embeddings");
  config.set_count(kMtpLayers, is_kept ? 1 : 0);
  if (is_kept) mtp_blocks(keys, 1);
}

void set_layer_types(Hyperparameters& config, const std::vector<bool>& is_linear) {
  config.set_layer_kinds("layer_types", is_linear, kLinear, kFull);
}

void layer_types_to_gguf(Keys& keys) {
  Hyperparameters& config = keys.config();
  if (!config.has("layer_types")) set_layer_types(config, sliding_layers(config.layers(), config.size(kInterval)));
  std::vector<bool> is_linear;
  for (const size_t kind : config.layer_kinds("layer_types", {kLinear, kFull})) is_linear.push_back(kind == 0);
  const std::optional<uint64_t> interval = period_of(is_linear);
  if (!interval) {
    fail<UnsupportedError>(
        "{}: GGUF cannot hold the config's layer_types, since llama.cpp gives full attention to every nth "
        "layer and to no other",
        printable(keys.context().where));
  }
  if (*interval == 1 || *interval > is_linear.size())
    inexact(keys, "llama.cpp aborts unless the layer_types have both {} and {}", kLinear, kFull);
  keys.set_count(kInterval, *interval);
}

// llama.cpp after build 9222 also reads a list of the linear layers, which overrides the interval.
void layer_types_from_gguf(Keys& keys, uint64_t blocks) {
  constexpr std::string_view kList = "attention.recurrent_layers";
  Hyperparameters& config = keys.config();
  keys.ignore({kInterval});
  if (keys.find(kList) == nullptr)
    return set_layer_types(config, sliding_layers(config.layers(), keys.size(kInterval, kInterval, 4)));
  if (const auto* flags = keys.find(kList)->get_if<std::vector<bool>>(); flags != nullptr && flags->size() == blocks)
    return set_layer_types(config, *flags);
  const std::vector<uint64_t> numbers = keys.get_per_layer(kList, blocks);
  set_layer_types(config, std::vector<bool>(numbers.begin(), numbers.end()));
}

// For each head, q_proj has the rows of the query and then those of the output's gate.
void gated_attention(const Module& module) {
  const Hyperparameters& config = module.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t query_dim = config.size("num_attention_heads") * config.size("head_dim");
  const uint64_t kv_dim = config.size("num_key_value_heads") * config.size("head_dim");
  module.linear("q_proj", "attn_q", 2 * query_dim, hidden_size);
  module.linear("k_proj", "attn_k", kv_dim, hidden_size);
  module.linear("v_proj", "attn_v", kv_dim, hidden_size);
  module.linear("o_proj", "attn_output", hidden_size, query_dim);
  head_norms(module, {plus_one()});
}

void norms_and_mlp(const Module& layer, void (*mlp)(const Module&)) {
  const uint64_t hidden_size = layer.config().size("hidden_size");
  layer.norm("input_layernorm", "attn_norm", hidden_size, {plus_one()});
  layer.norm("post_attention_layernorm", "post_attention_norm", hidden_size, {plus_one()});
  mlp(layer.child("mlp."));
}

// Returns the module of an MTP layer, which has the number `block` in GGUF.
Module mtp_module(const Module& model, uint64_t block) {
  return model.root().child("mtp.", fmt::format("blk.{}.", block));
}

void leave_out_mtp(const Module& model) {
  constexpr std::string_view kWarning =
      "the layers for multi-token prediction are left out; the model runs without them";
  model.leave_out_all("mtp.", kWarning);
  for (uint64_t block = model.config().layers(); mtp_module(model, block).in_gguf("nextn.eh_proj.weight"); ++block)
    mtp_module(model, block).leave_out(kWarning);
}

void mtp_layer(const Module& model, void (*mlp)(const Module&)) {
  const Hyperparameters& config = model.config();
  const Module mtp = mtp_module(model, config.layers());
  const uint64_t hidden_size = config.size("hidden_size");
  mtp.norm("pre_fc_norm_embedding", "nextn.enorm", hidden_size, {plus_one()});
  mtp.norm("pre_fc_norm_hidden", "nextn.hnorm", hidden_size, {plus_one()});
  mtp.linear("fc", "nextn.eh_proj", hidden_size, 2 * hidden_size);
  gated_attention(mtp.child("layers.0.self_attn."));
  norms_and_mlp(mtp.child("layers.0."), mlp);
  mtp.norm("norm", "nextn.shared_head_norm", hidden_size, {plus_one()});
}

}  // namespace

DeltaNet::DeltaNet(const Hyperparameters& config)
    : key_heads(config.size("linear_num_key_heads")),
      value_heads(config.size("linear_num_value_heads")),
      value_head_dim(config.size("linear_value_head_dim")),
      key_dim(key_heads * config.size("linear_key_head_dim")),
      value_dim(value_heads * value_head_dim) {}

uint64_t hybrid_keys(Keys& keys, bool writes_mtp) {
  model_sizes(keys);
  const uint64_t head_dim = attention_sizes(keys);
  keys.positive("rms_norm_eps", "attention.layer_norm_rms_epsilon");
  vocabulary_size(keys);
  silu_activation(keys);
  delta_net_sizes(keys);
  if (keys.to_gguf()) {
    mtp_to_gguf(keys, writes_mtp);
    layer_types_to_gguf(keys);
  } else {
    layer_types_from_gguf(keys, mtp_from_gguf(keys));
  }
  keys.derived("attention.value_length", head_dim);
  return partial_rotary_dim(keys, head_dim);
}

void delta_net(const Module& module, const ValueHeadOrder& order) {
  const Hyperparameters& config = module.config();
  const DeltaNet net(config);
  const uint64_t kernel = config.size("linear_conv_kernel_dim");
  const auto after = [](Transform first, Transforms others) {
    others.insert(others.begin(), std::move(first));
    return others;
  };
  module.add("conv1d.weight", "ssm_conv1d.weight", {net.qkv_dim(), 1, kernel},
             after(reshape({net.qkv_dim(), kernel}), order.qkv_rows));
  module.add("A_log", "ssm_a", {net.value_heads}, after(negative_exp(), order.per_head));
  // Ollama's files have this bias under the shorter name.
  module.add("dt_bias", module.in_gguf("ssm_dt") ? "ssm_dt" : "ssm_dt.bias", {net.value_heads}, order.per_head);
  module.norm("norm", "ssm_norm", net.value_head_dim);
  module.add("out_proj.weight", "ssm_out.weight", {config.size("hidden_size"), net.value_dim}, order.columns);
}

void hybrid_weights(const Module& model, void (*linear_attention)(const Module&), void (*mlp)(const Module&)) {
  const std::vector<size_t> kinds = model.config().layer_kinds("layer_types", {kLinear, kFull});
  model.embedding();
  model.norm("norm", "output_norm", model.config().size("hidden_size"), {plus_one()});
  model.head();
  for (const Module& layer : model.layers()) {
    kinds[layer.index()] == 0 ? linear_attention(layer.child("linear_attn."))
                              : gated_attention(layer.child("self_attn."));
    norms_and_mlp(layer, mlp);
  }
  model.config().count(kMtpLayers) == 1 ? mtp_layer(model, mlp) : leave_out_mtp(model);
}

}  // namespace ferry::models::qwen
