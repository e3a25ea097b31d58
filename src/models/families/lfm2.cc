// LFM2, dense and with experts, and the text model of LFM2-VL. Most layers have a gated short convolution in place of
// attention.
#include <algorithm>

#include "models/families/hybrid.h"

namespace ferry::models::lfm2 {
namespace {

using hybrid::LayerMask;

// The first released configs have full_attn_idxs in place of layer_types.
LayerMask attention_layers(const Hyperparameters& config) {
  LayerMask attends(config.layers(), !config.has("full_attn_idxs"));
  if (config.has("layer_types")) {
    const std::vector<size_t> kinds = config.layer_kinds("layer_types", {"conv", "full_attention"});
    return {kinds.begin(), kinds.end()};
  }
  for (const Json& item : config.list("full_attn_idxs")) {
    const std::optional<uint64_t> index = item.as_unsigned();
    if (!index) config.refuse("full_attn_idxs", "a list of layer numbers");
    if (*index < attends.size()) attends[*index] = true;
  }
  return attends;
}

// Returns the size of a dense model's MLP, which is usually two thirds of the stated one, scaled and rounded up.
uint64_t adjusted_mlp_size(const Hyperparameters& config) {
  constexpr std::string_view kFactorKey = "block_ffn_dim_multiplier";
  if (!config.flag("block_auto_adjust_ff_dim")) return config.size("intermediate_size");
  const uint64_t size = 2 * config.size("intermediate_size") / 3;
  if (!config.has(kFactorKey)) return size;
  // transformers multiplies in f64 and rounds down.
  const double factor = parse_number<double>(text_of(config.find(kFactorKey))).value_or(0);
  if (!(factor > 0 && factor < 1e6)) config.refuse(kFactorKey, "above 0 and under a million");
  const auto scaled = static_cast<uint64_t>(factor * static_cast<double>(size));
  const uint64_t multiple = config.size("block_multiple_of");
  return (scaled + multiple - 1) / multiple * multiple;
}

void common_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  model_sizes(keys);
  keys.size("intermediate_size", "feed_forward_length");
  const LayerMask attends = hybrid::attention_sizes(keys, attention_layers(config));
  config.set_layer_kinds("layer_types", attends, "full_attention", "conv");
  hybrid::needs_both_kinds(keys, attends, std::ranges::count(attends, false) != 0);
  heads_fill_hidden_size(keys);
  keys.positive("norm_eps", "attention.layer_norm_rms_epsilon");
  vocabulary_size(keys);
  if (keys.size("conv_L_cache", "shortconv.l_cache") == 1 && keys.to_gguf())
    inexact(keys, "llama.cpp cannot run a convolution whose conv_L_cache is 1");
  keys.fixed_flag("conv_bias", false);
  whole_head_attention(keys);
  if (!is_causal_in(config))
    inexact(keys, "in an LFM2 that is not causal, newer llama.cpp centres the convolutions, and transformers does not");
}

void dense_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  if (keys.to_gguf()) config.set_count("intermediate_size", adjusted_mlp_size(config));
  config.set("block_auto_adjust_ff_dim", json_flag(false));
  common_keys(keys);
  // Ollama's files, which have their own name for the final norm, may state the size from before the adjustment.
  const Tensor* gate = keys.find_tensor("blk.0.ffn_gate.weight");
  if (keys.find_tensor("output_norm.weight") != nullptr && gate != nullptr && gate->shape().size() == 2)
    config.set_count("intermediate_size", gate->shape()[0]);
}

void moe_keys(Keys& keys) {
  common_keys(keys);
  expert_counts(keys);
  keys.size("moe_intermediate_size", "expert_feed_forward_length");
  keys.count("num_dense_layers", "leading_dense_block_count");
  keys.derived(kGatingKey, static_cast<uint64_t>(Gating::kSigmoid));
  keys.fixed_flag("norm_topk_prob", true);
  keys.fixed_real("routed_scaling_factor", 1);
}

void short_convolution(const Module& module) {
  const uint64_t hidden_size = module.config().size("hidden_size");
  const uint64_t kernel = module.config().size("conv_L_cache");
  module.linear("in_proj", "in_proj", 3 * hidden_size, hidden_size);
  module.add("conv.weight", "conv.weight", {hidden_size, 1, kernel}, {reshape({hidden_size, kernel})});
  module.linear("out_proj", "out_proj", hidden_size, hidden_size);
  // Only --allow-inexact lets a model with biases get here.
  if (module.config().flag("conv_bias")) {
    for (const std::string_view part : {"in_proj.", "conv.", "out_proj."}) module.child(part).leave_out("");
  }
}

void self_attention(const Module& module) {
  attention(module, {.output = "out_proj"});
  module.norm("q_layernorm", "attn_q_norm", module.config().size("head_dim"));
  module.norm("k_layernorm", "attn_k_norm", module.config().size("head_dim"));
}

void dense_mlp(const Module& module) {
  const uint64_t hidden_size = module.config().size("hidden_size");
  const uint64_t size = module.config().size("intermediate_size");
  module.linear("w1", "ffn_gate", size, hidden_size);
  module.linear("w3", "ffn_up", size, hidden_size);
  module.linear("w2", "ffn_down", hidden_size, size);
}

void sparse_moe(const Module& module) {
  const Hyperparameters& config = module.config();
  const Slot router = {"gate.weight", {config.size("num_local_experts"), config.size("hidden_size")}};
  hybrid::matrix_with_required_bias(module, router, "ffn_gate_inp.weight", config.flag("use_expert_bias"),
                                    "expert_bias", "exp_probs_b.bias");
  experts(module.child("experts."), config.size("moe_intermediate_size"), {.gate = "w1", .up = "w3", .down = "w2"});
}

void model_weights(const Module& model, uint64_t dense_layers) {
  const uint64_t hidden_size = model.config().size("hidden_size");
  const LayerMask attends = attention_layers(model.config());
  model.embedding();
  // This is the final norm, though only Ollama's name for it says so.
  model.norm("embedding_norm", model.in_gguf("output_norm.weight") ? "output_norm" : "token_embd_norm", hidden_size);
  model.head();
  for (const Module& layer : model.layers()) {
    layer.norm("operator_norm", "attn_norm", hidden_size);
    attends[layer.index()] ? self_attention(layer.child("self_attn."))
                           : short_convolution(layer.child("conv.", "shortconv."));
    layer.norm("ffn_norm", "ffn_norm", hidden_size);
    const Module feed_forward = layer.child("feed_forward.");
    layer.index() < dense_layers ? dense_mlp(feed_forward) : sparse_moe(feed_forward);
  }
}

void dense_weights(const Module& model) { model_weights(model, model.config().layers()); }
void moe_weights(const Module& model) { model_weights(model, model.config().count("num_dense_layers")); }

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"lfm2", "lfm2_vl"},
           .classes = {"Lfm2ForCausalLM", "LFM2ForCausalLM", "Lfm2Model", "Lfm2VlForConditionalGeneration"},
           .architecture = "lfm2",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = R"({"hidden_size": 2560, "intermediate_size": 12288, "num_hidden_layers": 32,
               "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 128000,
               "norm_eps": 1e-5, "vocab_size": 65536, "tie_word_embeddings": true, "rope_theta": 1e6,
               "conv_L_cache": 3, "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1,
               "block_multiple_of": 256, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0})",
           .aliases = {{"block_ff_dim", "intermediate_size"}, {"tie_embedding", "tie_word_embeddings"}},
           .remote_code = {"modeling_lfm2.LFM2ForCausalLM", "modeling_lfm2.Lfm2ForCausalLM"},
           .keys = dense_keys,
           .weights = dense_weights},
          {.model_types = {"lfm2_moe"},
           .classes = {"Lfm2MoeForCausalLM", "Lfm2MoeModel"},
           .architecture = "lfm2moe",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = R"({"hidden_size": 2048, "intermediate_size": 7168, "num_hidden_layers": 32,
               "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 128000,
               "norm_eps": 1e-5, "vocab_size": 65536, "tie_word_embeddings": true, "rope_theta": 1e6,
               "conv_L_cache": 3, "num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 1792,
               "num_dense_layers": 2, "use_expert_bias": true, "norm_topk_prob": true, "routed_scaling_factor": 1,
               "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0})",
           .aliases = {{"num_local_experts", "num_experts"}, {"tie_embedding", "tie_word_embeddings"}},
           .remote_code = {"modeling_lfm2_moe.Lfm2MoeForCausalLM"},
           .keys = moe_keys,
           .weights = moe_weights}};
}

}  // namespace ferry::models::lfm2
