// The text model of Gemma 4. Unlike in earlier Gemmas, its norms multiply by the plain weight. The small models add an
// embedding for each layer, and the mixture of experts runs its experts beside each layer's dense MLP.
#include "models/decoder.h"
#include "models/families/gemma4_attention.h"

namespace ferry::models::gemma4 {
namespace {

constexpr std::string_view kPerLayerSize = "hidden_size_per_layer_input";
constexpr std::string_view kPerLayerVocabulary = "vocab_size_per_layer_input";

// With use_double_wide_mlp, the layers that share their keys and values have an MLP of twice the size.
uint64_t mlp_size(const Hyperparameters& config, uint64_t layer) {
  const bool is_wide = config.flag("use_double_wide_mlp") && layer >= first_shared_layer(config);
  return config.size("intermediate_size") * (is_wide ? 2 : 1);
}

void mlp_keys(Keys& keys) {
  constexpr std::string_view kKey = "feed_forward_length";
  Hyperparameters& config = keys.config();
  if (keys.from_gguf()) {
    const std::vector<uint64_t> stored = keys.get_per_layer(kKey, config.layers());
    config.set_count("intermediate_size", stored.front());
    config.set("use_double_wide_mlp", json_flag(stored.back() == 2 * stored.front()));
  }
  std::vector<uint64_t> sizes;
  for (uint64_t layer = 0; layer < config.layers(); ++layer) sizes.push_back(mlp_size(config, layer));
  derived_per_layer(keys, kKey, sizes);
  keys.fixed("hidden_activation", {"gelu_pytorch_tanh", "gelu_new", "gelu_fast"});
}

void moe_keys(Keys& keys) {
  if (!keys.flag_of_tensor("enable_moe_block", "blk.0.ffn_gate_inp.weight"))
    return keys.ignore({"expert_count", "expert_used_count", "expert_feed_forward_length"});
  expert_counts(keys);
  keys.size("moe_intermediate_size", "expert_feed_forward_length");
}

// llama.cpp caps the logits at 30 if the key is absent, and not at all if it is 0.
void logit_cap(Keys& keys) {
  constexpr std::string_view kKey = "final_logit_softcapping";
  if (keys.to_gguf() && !keys.config().has(kKey)) return keys.set(kKey, 0.0F);
  keys.positive_or_null(kKey, kKey, 30);
}

void gemma4_keys(Keys& keys) {
  model_sizes(keys);
  keys.positive("rms_norm_eps", "attention.layer_norm_rms_epsilon");
  vocabulary_size(keys);
  attention_keys(keys);
  mlp_keys(keys);
  moe_keys(keys);
  logit_cap(keys);
  if (keys.count(kPerLayerSize, "embedding_length_per_layer_input") != 0)
    keys.fixed_count(kPerLayerVocabulary, keys.config().size("vocab_size"));
}

// The released checkpoints, and other converters' GGUFs, keep unused keys and values in the shared layers. Those count
// as weights only when a folder is compared with a GGUF and both have them.
bool has_kv_weight(const Module& module, std::string_view folder, std::string_view gguf) {
  if (module.index() < first_shared_layer(module.config())) return true;
  const Module part = module.child(fmt::format("{}.", folder), fmt::format("{}.", gguf));
  part.leave_out("");
  return part.in_folder("weight") && part.in_gguf("weight");
}

void attention_weights(const Module& module, bool slides) {
  const Hyperparameters& config = module.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const auto [head_dim, kv_heads] = heads_of(config, slides);
  const uint64_t query_dim = config.size("num_attention_heads") * head_dim;
  module.linear("q_proj", "attn_q", query_dim, hidden_size);
  module.norm("q_norm", "attn_q_norm", head_dim);
  if (has_kv_weight(module, "k_proj", "attn_k")) module.linear("k_proj", "attn_k", kv_heads * head_dim, hidden_size);
  if (has_kv_weight(module, "k_norm", "attn_k_norm")) module.norm("k_norm", "attn_k_norm", head_dim);
  if (has_kv_weight(module, "v_proj", "attn_v") && (slides || !config.flag("attention_k_eq_v")))
    module.linear("v_proj", "attn_v", kv_heads * head_dim, hidden_size);
  module.linear("o_proj", "attn_output", hidden_size, query_dim);
}

void moe_weights(const Module& layer) {
  const Hyperparameters& config = layer.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t count = config.size("num_local_experts");
  const uint64_t size = config.size("moe_intermediate_size");
  layer.norm("post_feedforward_layernorm_1", "post_ffw_norm_1", hidden_size);
  layer.norm("pre_feedforward_layernorm_2", "pre_ffw_norm_2", hidden_size);
  layer.norm("post_feedforward_layernorm_2", "post_ffw_norm_2", hidden_size);
  layer.linear("router.proj", "ffn_gate_inp", count, hidden_size);
  layer.add("router.scale", "ffn_gate_inp.scale", {hidden_size});
  layer.add("router.per_expert_scale", "ffn_down_exps.scale", {count});
  const Module stacks = layer.child("experts.");
  if (!stacks.in_folder("gate_up_proj") || stacks.in_gguf("ffn_gate_exps.weight"))
    return experts(stacks, size, {.writes_stacks = true});
  // In this architecture, llama.cpp's converter leaves the gate and the up projection in one tensor.
  stacks.add("gate_up_proj", "ffn_gate_up_exps.weight", {count, 2 * size, hidden_size});
  stacks.add("down_proj", "ffn_down_exps.weight", {count, hidden_size, size});
}

void per_layer_embeddings(const Module& model) {
  const Hyperparameters& config = model.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t size = config.size(kPerLayerSize);
  model.linear("embed_tokens_per_layer", "per_layer_token_embd", config.size(kPerLayerVocabulary),
               config.layers() * size);
  model.linear("per_layer_model_projection", "per_layer_model_proj", config.layers() * size, hidden_size);
  model.norm("per_layer_projection_norm", "per_layer_proj_norm", size);
  for (const Module& layer : model.layers()) {
    layer.linear("per_layer_input_gate", "inp_gate", size, hidden_size);
    layer.linear("per_layer_projection", "proj", hidden_size, size);
    layer.norm("post_per_layer_input_norm", "post_norm", hidden_size);
  }
}

void gemma4_weights(const Module& model) {
  const Hyperparameters& config = model.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const std::vector<size_t> kinds = config.layer_kinds("layer_types", {"sliding_attention", "full_attention"});
  embedding_norm_and_head(model);
  if (config.count(kPerLayerSize) != 0) per_layer_embeddings(model);
  for (const Module& layer : model.layers()) {
    layer.norm("input_layernorm", "attn_norm", hidden_size);
    attention_weights(layer.child("self_attn."), kinds[layer.index()] == 0);
    layer.norm("post_attention_layernorm", "post_attention_norm", hidden_size);
    layer.norm("pre_feedforward_layernorm", "ffn_norm", hidden_size);
    gated_mlp(layer.child("mlp."), mlp_size(config, layer.index()));
    if (config.flag("enable_moe_block")) moe_weights(layer);
    layer.norm("post_feedforward_layernorm", "post_ffw_norm", hidden_size);
    layer.add("layer_scalar", "layer_output_scale.weight", {1});
  }
  for (const std::string_view part : {"vision_embedder.", "embed_vision."}) model.leave_out_all(part, kVisionLeftOut);
  for (const std::string_view part : {"audio_tower.", "embed_audio."}) model.leave_out_all(part, kAudioLeftOut);
}

// The unified model has neither experts nor embeddings for each layer, and transformers ignores their keys.
void unified_keys(Keys& keys) {
  if (keys.to_gguf()) {
    keys.config().set_count(kPerLayerSize, 0);
    keys.config().set("enable_moe_block", json_flag(false));
  }
  gemma4_keys(keys);
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"gemma4_text", "gemma4"},
           .classes = {"Gemma4ForCausalLM", "Gemma4ForConditionalGeneration", "Gemma4TextModel", "Gemma4Model"},
           .architecture = "gemma4",
           .tokenizer_class = "GemmaTokenizer",
           .defaults = R"({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
               "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
               "max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "vocab_size": 262144,
               "tie_word_embeddings": true, "sliding_window": 512, "hidden_size_per_layer_input": 256,
               "vocab_size_per_layer_input": 262144, "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0})",
           .aliases = {{"num_local_experts", "num_experts"}, {"num_experts_per_tok", "top_k_experts"}},
           .keys = gemma4_keys,
           .weights = gemma4_weights},
          // Gemma 4 12B, which takes images and audio without towers.
          {.model_types = {"gemma4_unified_text", "gemma4_unified"},
           .classes = {"Gemma4UnifiedForCausalLM", "Gemma4UnifiedForConditionalGeneration", "Gemma4UnifiedTextModel",
                       "Gemma4UnifiedModel"},
           .architecture = "gemma4",
           .tokenizer_class = "GemmaTokenizer",
           .defaults = R"({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
               "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
               "max_position_embeddings": 262144, "rms_norm_eps": 1e-6, "vocab_size": 262144,
               "tie_word_embeddings": true, "sliding_window": 1024, "bos_token_id": 2, "eos_token_id": 1,
               "pad_token_id": 0})",
           .keys = unified_keys,
           .weights = gemma4_weights}};
}

}  // namespace ferry::models::gemma4
