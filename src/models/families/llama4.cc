// The text model of Llama 4. Every fourth layer has no RoPE and attends to the whole text, with queries that grow with
// their position ("temperature tuning"). The other layers attend within chunks. Its RoPE pairs neighbouring rows, as
// llama.cpp's does, so no rows move.
//
// GGUF has keys for almost none of this, since llama.cpp has the released models' settings built in. Chunks and
// temperature tuning have no effect on a short text, so a model with other settings for those gets a shorter context.
#include <algorithm>

#include "models/decoder.h"

namespace ferry::models::llama4 {
namespace {

// The settings that llama.cpp has built in.
constexpr uint64_t kNopeInterval = 4;
constexpr uint64_t kChunkSize = 8192;
constexpr uint64_t kFloorScale = 8192;
constexpr float kAttentionScale = 0.1F;
constexpr uint64_t kExpertsWithoutQkNorm = 128;

constexpr std::string_view kMoeStep = "interleave_moe_layer_step";

// Returns, for each layer, whether it has experts.
std::vector<bool> moe_layers(const Hyperparameters& config) {
  const uint64_t layers = config.layers();
  std::vector<bool> has_experts(layers);
  if (!config.has("moe_layers")) {
    const uint64_t step = config.size(kMoeStep);
    for (uint64_t i = step - 1; i < layers; i += step) has_experts[i] = true;
  }
  for (const Json& item : config.list("moe_layers")) {
    const std::optional<uint64_t> index = item.as_unsigned();
    if (!index) config.refuse("moe_layers", "a list of layers' indexes");
    if (*index < layers) has_experts[*index] = true;
  }
  return has_experts;
}

void moe_step(Keys& keys) {
  Hyperparameters& config = keys.config();
  if (keys.from_gguf()) {
    if (keys.count(kMoeStep, kMoeStep) == 0) config.set("moe_layers", json_array());
    return;
  }
  std::vector<bool> is_dense = moe_layers(config);
  is_dense.flip();
  const std::optional<uint64_t> step = period_of(is_dense);
  if (!step) inexact(keys, "GGUF cannot hold the config's moe_layers, and llama.cpp gives experts to every nth layer");
  keys.set_count(kMoeStep, step.value_or(1));
}

void expert_keys(Keys& keys) {
  if (keys.to_gguf() && keys.config().count("num_local_experts") == 0)
    fail<UnsupportedError>("{}: llama.cpp runs no Llama 4 without experts", printable(keys.context().where));
  keys.size("intermediate_size", "expert_feed_forward_length");
  const bool has_qk_norm = expert_counts(keys) != kExpertsWithoutQkNorm;
  if (keys.from_gguf()) keys.config().set("use_qk_norm", json_flag(has_qk_norm));
  if (keys.config().flag("use_qk_norm") != has_qk_norm) {
    inexact(keys, "llama.cpp takes use_qk_norm as {} here, since it is false only for a model with {} experts",
            has_qk_norm, kExpertsWithoutQkNorm);
  }
  moe_step(keys);
}

// Returns, for each layer, whether it has RoPE. That is what a 1 in no_rope_layers means, despite the name.
std::vector<bool> rope_layers(const Hyperparameters& config) {
  const std::span<const Json> listed = config.list("no_rope_layers");
  if (listed.empty()) return sliding_layers(config.layers(), config.size("no_rope_layer_interval"));
  std::vector<bool> has_rope;
  for (const Json& item : listed) {
    if (const std::optional<bool> flag = flag_of(&item)) has_rope.push_back(*flag);
  }
  if (has_rope.size() < std::max<uint64_t>(listed.size(), config.layers()))
    config.refuse("no_rope_layers", "a 0 or a 1 for each layer");
  has_rope.resize(config.layers());
  return has_rope;
}

Windows chunks_of(const Hyperparameters& config, const std::vector<bool>& has_rope) {
  Windows chunks{config.count("attention_chunk_size"), has_rope};
  if (!config.list("layer_types").empty()) {
    const std::vector<size_t> kinds = config.layer_kinds("layer_types", {"chunked_attention", "full_attention"});
    for (size_t i = 0; i < kinds.size(); ++i) chunks.slides[i] = kinds[i] == 0;
  }
  if (chunks.size == 0) chunks.slides.assign(has_rope.size(), false);
  return chunks;
}

// Writes which layers attend within chunks. Returns the length up to which llama.cpp then attends as the model does.
uint64_t chunks_to_gguf(Keys& keys, const Windows& chunks) {
  if (!chunks.has_layer(true)) return kChunkSize;
  const std::optional<uint64_t> period = period_of(chunks.slides);
  if (chunks.size != kChunkSize || !period) return std::min(chunks.size, kChunkSize);
  if (chunks.slides != sliding_layers(chunks.slides.size(), kNopeInterval)) keys.set_count(kWindowPatternKey, *period);
  return UINT64_MAX;
}

// Returns the length up to which llama.cpp scales the queries of the layers without RoPE as the model does.
uint64_t same_temperature_until(const Hyperparameters& config) {
  // The first release of transformers' Llama 4 saved this flag as the number 4.
  const Json* tuning = config.find("attn_temperature_tuning");
  const bool is_on = integer_of(tuning).value_or(0) != 0 || config.flag("attn_temperature_tuning");
  if (!is_on || config.real("attn_scale") == 0) return kFloorScale - 1;
  const float floor_scale = config.positive("floor_scale");
  if (floor_scale == kFloorScale && config.real("attn_scale") == kAttentionScale) return UINT64_MAX;
  if (floor_scale <= 1) config.refuse("floor_scale", "above 1");
  return std::max<uint64_t>(static_cast<uint64_t>(std::min<float>(floor_scale, kFloorScale)) - 1, 1);
}

void layers_to_gguf(Keys& keys) {
  const Hyperparameters& config = keys.config();
  const std::vector<bool> has_rope = rope_layers(config);
  if (has_rope != sliding_layers(config.layers(), kNopeInterval))
    inexact(keys, "GGUF cannot hold the config's no_rope_layers, and llama.cpp omits RoPE in every fourth layer");
  if (config.layers() < kNopeInterval) inexact(keys, "llama.cpp aborts on a Llama 4 with fewer than four layers");
  const uint64_t context = std::min(chunks_to_gguf(keys, chunks_of(config, has_rope)), same_temperature_until(config));
  if (context >= config.size("max_position_embeddings")) return;
  warn(keys.on_warning, "the context is {}, since llama.cpp has its own attention_chunk_size and temperature tuning",
       count_of(context, "token"));
  keys.set_count("context_length", context);
}

void layers_from_gguf(Keys& keys) {
  Hyperparameters& config = keys.config();
  // llama.cpp ignores any other size. It cannot run a file with this one, which upstream writes for "no chunks".
  if (keys.get<uint32_t>(kWindowKey) == 0U) {
    fail<UnsupportedError>("metadata key {} is 0, so the file does not tell which layers have RoPE",
                           quote(keys.full_name(kWindowKey)));
  }
  const uint64_t period =
      keys.find(kWindowPatternKey) != nullptr ? *keys.get<uint32_t>(kWindowPatternKey) : kNopeInterval;
  config.set_layer_kinds("layer_types", sliding_layers(config.layers(), period), "chunked_attention", "full_attention");
  config.set_count("attention_chunk_size", kChunkSize);
  config.set("attn_temperature_tuning", json_flag(true));
}

void llama4_keys(Keys& keys) {
  const uint64_t head_dim = decoder_sizes(keys, "intermediate_size_mlp");
  expert_keys(keys);
  silu_activation(keys);
  keys.fixed_flag("attention_bias", false);
  keys.derived("attention.value_length", head_dim);
  whole_rotary_dim(keys, head_dim);
  rope_keys(keys, head_dim, {.reads_rope_freqs = true});
  keys.to_gguf() ? layers_to_gguf(keys) : layers_from_gguf(keys);
  causality_and_pooling(keys);
  if (!is_causal_in(keys.config()))
    inexact(keys, "transformers' chunked attention is always causal, and the output's is not");
}

// The released stacks hold each matrix as [in, out]. Checkpoints that llm-compressor has quantized, such as Maverick's
// FP8 release, have an ordinary linear layer for each matrix of each expert.
void routed_experts(const Module& module) {
  const Hyperparameters& config = module.config();
  const uint64_t count = config.size("num_local_experts");
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t expert_size = config.size("intermediate_size");
  if (module.in_folder("0.gate_proj.weight")) return experts(module, expert_size);
  module.add_group({{"gate_up_proj", {count, hidden_size, 2 * expert_size}}},
                   {"ffn_gate_exps.weight", "ffn_up_exps.weight"}, {split(2, {expert_size, expert_size}), transpose()});
  module.add("down_proj", "ffn_down_exps.weight", {count, expert_size, hidden_size}, {transpose()});
}

void llama4_weights(const Module& model) {
  const Hyperparameters& config = model.config();
  const std::vector<bool> has_experts = moe_layers(config);
  embedding_norm_and_head(model);
  for (const Module& layer : model.layers()) {
    layer.norm("input_layernorm", "attn_norm", config.size("hidden_size"));
    attention(layer.child("self_attn."));
    layer.norm("post_attention_layernorm", "ffn_norm", config.size("hidden_size"));
    const Module mlp = layer.child("feed_forward.");
    if (has_experts[layer.index()]) {
      mlp.linear("router", "ffn_gate_inp", config.size("num_local_experts"), config.size("hidden_size"));
      routed_experts(mlp.child("experts."));
      gated_mlp(mlp.child("shared_expert."), config.size("intermediate_size"), "_shexp");
    } else {
      gated_mlp(mlp, config.size("intermediate_size_mlp"));
    }
  }
  model.leave_out_all("vision_model.", kVisionLeftOut);
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"llama4_text", "llama4"},
           .classes = {"Llama4ForCausalLM", "Llama4ForConditionalGeneration", "Llama4TextModel"},
           .architecture = "llama4",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = R"({"hidden_size": 5120, "intermediate_size": 8192, "intermediate_size_mlp": 16384,
               "num_hidden_layers": 48, "num_attention_heads": 40, "num_key_value_heads": 8, "head_dim": 128,
               "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "vocab_size": 202048, "rope_theta": 5e5,
               "num_local_experts": 16, "num_experts_per_tok": 1, "interleave_moe_layer_step": 1, "use_qk_norm": true,
               "no_rope_layer_interval": 4, "attention_chunk_size": 8192, "attn_temperature_tuning": true,
               "floor_scale": 8192, "attn_scale": 0.1, "bos_token_id": 1, "eos_token_id": 2})",
           .keys = llama4_keys,
           .weights = llama4_weights}};
}

}  // namespace ferry::models::llama4
