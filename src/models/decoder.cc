#include "models/decoder.h"

#include "base/limits.h"

namespace ferry::models {
namespace {

// Maps a size that has the value `derived` if either format lacks it. A GGUF may also say so with a 0.
uint64_t derivable_size(Keys& keys, std::string_view key, std::string_view gguf, uint64_t derived) {
  Hyperparameters& config = keys.config();
  const uint64_t stored = keys.get<uint32_t>(gguf).value_or(0);
  if (keys.from_gguf() || !config.has(key)) config.set_count(key, stored != 0 ? stored : derived);
  if (keys.to_gguf()) keys.set_count(gguf, config.size(key));
  return config.size(key);
}

}  // namespace

uint64_t decoder_sizes(Keys& keys, std::string_view mlp_size) {
  model_sizes(keys);
  keys.size(mlp_size, "feed_forward_length");
  keys.size("num_attention_heads", "attention.head_count");
  keys.positive("rms_norm_eps", "attention.layer_norm_rms_epsilon");
  const uint64_t head_dim = head_sizes(keys);
  vocabulary_size(keys);
  return head_dim;
}

void model_sizes(Keys& keys) {
  keys.size("num_hidden_layers", "block_count");
  keys.config().layers();  // This refuses too many layers, before anything is allocated for each.
  keys.size("max_position_embeddings", "context_length");
  keys.size("hidden_size", "embedding_length");
}

uint64_t head_sizes(Keys& keys) {
  const uint64_t heads = keys.config().size("num_attention_heads");
  check_kv_heads(keys.config(), derivable_size(keys, "num_key_value_heads", "attention.head_count_kv", heads));
  return head_dimension(keys);
}

uint64_t head_dimension(Keys& keys) {
  const Hyperparameters& config = keys.config();
  const uint64_t head_dim = derivable_size(keys, "head_dim", "attention.key_length",
                                           config.size("hidden_size") / config.size("num_attention_heads"));
  check_head_dim(config, head_dim);
  return head_dim;
}

void check_kv_heads(const Hyperparameters& config, uint64_t kv_heads) {
  const uint64_t heads = config.size("num_attention_heads");
  config.require(heads % kv_heads == 0,
                 fmt::format("{} attention heads, which is no multiple of its {} key-value heads", heads, kv_heads));
}

void check_head_dim(const Hyperparameters& config, uint64_t head_dim) {
  constexpr uint64_t kMaxHeadDim = 1 << 14;
  config.require(head_dim % 2 == 0 && head_dim <= kMaxHeadDim,
                 fmt::format("a head size of {}, which must be even and from 2 to {}", head_dim, kMaxHeadDim));
}

void vocabulary_size(Keys& keys) {
  if (keys.to_gguf()) {
    keys.size("vocab_size", "vocab_size");
  } else {
    // llama.cpp counts the tokens and ignores the key, so the embedding's rows decide. If there is no embedding, any
    // size will do until the error that names the missing tensors.
    const Tensor* embedding = keys.find_tensor(kGgufEmbedding);
    const bool has_rows = embedding != nullptr && !embedding->shape().empty() && embedding->shape()[0] != 0;
    keys.config().set_count("vocab_size", has_rows ? embedding->shape()[0] : 1);
    keys.ignore({"vocab_size"});
  }
  check_token_count(keys.context().limits, keys.context().where, keys.config().size("vocab_size"));
}

uint64_t expert_counts(Keys& keys) {
  constexpr uint64_t kMostExperts = 1024;
  const Hyperparameters& config = keys.config();
  const uint64_t count = keys.size("num_local_experts", "expert_count");
  const uint64_t used = keys.size("num_experts_per_tok", "expert_used_count");
  config.require(count <= kMostExperts && count * config.layers() <= 256 * kMostExperts,
                 fmt::format("{} experts in each of {} layers, which is too many", count, config.layers()));
  config.require(used <= count, fmt::format("{} experts for each token, of {}", used, count));
  return count;
}

uint64_t mtp_blocks(Keys& keys, uint64_t count) {
  constexpr std::string_view kCountKey = "nextn_predict_layers";
  const uint64_t layers = keys.config().layers();
  if (keys.to_gguf()) {
    keys.set_count("block_count", layers + count);
    keys.set_count(kCountKey, count);
    return count;
  }
  count = keys.get<uint32_t>(kCountKey).value_or(0);
  if (count >= layers)
    fail<FormatError>("metadata key {} gives multi-token prediction {} of the {} blocks",
                      quote(keys.full_name(kCountKey)), count, layers);
  keys.config().set_count("num_hidden_layers", layers - count);
  return count;
}

bool attention_bias(Keys& keys, std::string_view key) {
  const bool is_fused = keys.find_tensor("blk.0.attn_qkv.bias") != nullptr;
  return keys.flag_of_tensor(key, is_fused ? "blk.0.attn_qkv.bias" : "blk.0.attn_q.bias");
}

void heads_fill_hidden_size(Keys& keys) {
  const Hyperparameters& config = keys.config();
  if (keys.to_gguf() && config.size("head_dim") * config.size("num_attention_heads") != config.size("hidden_size")) {
    inexact(keys, "llama.cpp refuses a {} model whose head_dim is not hidden_size / num_attention_heads",
            keys.model().family->architecture);
  }
}

void whole_heads(Keys& keys) {
  const uint64_t head_dim = keys.config().size("head_dim");
  keys.derived("attention.value_length", head_dim);
  whole_rotary_dim(keys, head_dim);
  causality_and_pooling(keys);
}

void whole_head_attention(Keys& keys, const RopeSupport& support) {
  whole_heads(keys);
  rope_keys(keys, keys.config().size("head_dim"), support);
}

void attention(const Module& module, const Attention& options) {
  const Hyperparameters& config = module.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t query_dim = config.size("num_attention_heads") * config.size("head_dim");
  const uint64_t kv_dim = config.size("num_key_value_heads") * config.size("head_dim");
  if (module.in_gguf("attn_qkv.weight")) {
    Transforms transforms;
    for (const Transform& transform : options.query_and_key) transforms.push_back(only(0, 2, transform));
    transforms.push_back(concatenate(0));
    module.add_group({{"q_proj.weight", {query_dim, hidden_size}},
                      {"k_proj.weight", {kv_dim, hidden_size}},
                      {"v_proj.weight", {kv_dim, hidden_size}}},
                     {"attn_qkv.weight"}, transforms);
    if (options.has_qkv_bias) {
      module.add_group({{"q_proj.bias", {query_dim}}, {"k_proj.bias", {kv_dim}}, {"v_proj.bias", {kv_dim}}},
                       {"attn_qkv.bias"}, transforms);
    }
  } else {
    module.linear("q_proj", "attn_q", query_dim, hidden_size, options.has_qkv_bias, options.query_and_key);
    module.linear("k_proj", "attn_k", kv_dim, hidden_size, options.has_qkv_bias, options.query_and_key);
    module.linear("v_proj", "attn_v", kv_dim, hidden_size, options.has_qkv_bias);
  }
  module.linear(options.output, "attn_output", hidden_size, query_dim, options.has_output_bias);
  if (options.has_head_norms) head_norms(module);
}

void head_norms(const Module& module, const Transforms& transforms) {
  module.norm("q_norm", "attn_q_norm", module.config().size("head_dim"), transforms);
  module.norm("k_norm", "attn_k_norm", module.config().size("head_dim"), transforms);
}

void gated_mlp(const Module& module, uint64_t intermediate_size, std::string_view suffix, bool has_bias) {
  const uint64_t hidden_size = module.config().size("hidden_size");
  module.linear("gate_proj", fmt::format("ffn_gate{}", suffix), intermediate_size, hidden_size, has_bias);
  module.linear("up_proj", fmt::format("ffn_up{}", suffix), intermediate_size, hidden_size, has_bias);
  module.linear("down_proj", fmt::format("ffn_down{}", suffix), hidden_size, intermediate_size, has_bias);
}

void embedding_norm_and_head(const Module& model, Module::Tying tying) {
  model.embedding();
  model.norm("norm", "output_norm", model.config().size("hidden_size"));
  model.head(tying);
}

void llama_like(const Module& model, const Attention& options, bool has_mlp_bias) {
  const Hyperparameters& config = model.config();
  embedding_norm_and_head(model);
  for (const Module& layer : model.layers()) {
    layer.norm("input_layernorm", "attn_norm", config.size("hidden_size"));
    attention(layer.child("self_attn."), options);
    layer.norm("post_attention_layernorm", "ffn_norm", config.size("hidden_size"));
    gated_mlp(layer.child("mlp."), config.size("intermediate_size"), "", has_mlp_bias);
  }
}

std::vector<Slot> slots_of_experts(const Module& module, std::string_view matrix, const Shape& shape) {
  std::vector<Slot> slots;
  const uint64_t count = module.config().size("num_local_experts");
  for (uint64_t i = 0; i < count; ++i) slots.push_back({fmt::format("{}.{}.weight", i, matrix), shape});
  return slots;
}

void experts(const Module& module, uint64_t intermediate_size, const Experts& options) {
  const uint64_t count = module.config().size("num_local_experts");
  const uint64_t hidden_size = module.config().size("hidden_size");
  if (const Module mlx = module.sibling("switch_mlp."); mlx.in_folder("gate_proj.weight")) {
    mlx.add("gate_proj.weight", "ffn_gate_exps.weight", {count, intermediate_size, hidden_size});
    mlx.add("up_proj.weight", "ffn_up_exps.weight", {count, intermediate_size, hidden_size});
    return mlx.add("down_proj.weight", "ffn_down_exps.weight", {count, hidden_size, intermediate_size});
  }
  const bool is_fused = module.in_gguf("ffn_gate_up_exps.weight");
  const bool is_stacked = module.in_folder("gate_up_proj") ||
                          (options.writes_stacks && !module.in_folder(fmt::format("0.{}.weight", options.gate)));
  if (is_stacked) {
    const Shape both = {count, 2 * intermediate_size, hidden_size};
    if (is_fused) {
      module.add("gate_up_proj", "ffn_gate_up_exps.weight", both);
    } else {
      module.add_group({{"gate_up_proj", both}}, {"ffn_gate_exps.weight", "ffn_up_exps.weight"},
                       {split(1, {intermediate_size, intermediate_size})});
    }
    return module.add("down_proj", "ffn_down_exps.weight", {count, hidden_size, intermediate_size});
  }
  std::vector<Slot> gates = slots_of_experts(module, options.gate, {intermediate_size, hidden_size});
  const std::vector<Slot> ups = slots_of_experts(module, options.up, {intermediate_size, hidden_size});
  if (is_fused) {
    gates.insert(gates.end(), ups.begin(), ups.end());
    module.add_group(gates, {"ffn_gate_up_exps.weight"}, {stack(count), concatenate(1)});
  } else {
    module.add_group(gates, {"ffn_gate_exps.weight"}, {stack(count)});
    module.add_group(ups, {"ffn_up_exps.weight"}, {stack(count)});
  }
  module.add_group(slots_of_experts(module, options.down, {hidden_size, intermediate_size}), {"ffn_down_exps.weight"},
                   {stack(count)});
}

}  // namespace ferry::models
