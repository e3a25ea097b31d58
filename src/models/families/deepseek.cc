// DeepSeek V2, V3 and R1, Kimi K2, and GLM-4 MoE Lite. llama.cpp runs all as "deepseek2".
//
// These models have multi-head latent attention (MLA). A token's keys and values are compressed into one latent vector,
// which kv_b_proj expands for each head. A query or a key ends with the dimensions that RoPE rotates, and all heads
// share that part of the key. llama.cpp multiplies the queries by the keys' half of kv_b_proj instead, and attends to
// the latent vectors as if they were a single key-value head. So its usual keys describe that head, and those that end
// in "_mla" describe the model's. Older GGUFs lack the latter, and have kv_b_proj whole.
#include <algorithm>
#include <cmath>

#include "models/families/deepseek_moe.h"

namespace ferry::models::deepseek {
namespace {

// ---- RoPE
//
// With a RoPE scaling, the rotated parts of the queries and keys are multiplied by one factor, and then the whole
// queries and keys by another. Let g(m) be 0.1 * m * ln(factor) + 1, and a be rope.scaling.attn_factor:
//
//                                    Rotated parts                       Whole
//   transformers                     attention_factor, or 1 if linear    g(mscale_all_dim)
//   llama.cpp, YaRN, m other than 0  a                                   a * g(m)
//   llama.cpp, linear, or m = 0      a * g(1) for YaRN, 1 if linear      a * g(1) * g(m)
//
// where m is ten times kLogMultiplierKey. The two keys can therefore express any pair of factors.

constexpr std::string_view kLogMultiplierKey = "rope.scaling.yarn_log_multiplier";

bool is_scaled(const Rope& rope) {
  return (rope.scaling == Rope::Scaling::kYarn || rope.scaling == Rope::Scaling::kLinear) && rope.factor > 1;
}

// Inverts g. The result is rounded, so that a released model's mscale comes back with the digits that it had.
double mscale_giving(double scale, const Rope& rope, const Keys& keys) {
  constexpr double kSteps = 1e5;
  const double mscale = std::round((scale - 1) / (0.1 * std::log(double{rope.factor})) * kSteps) / kSteps;
  keys.config().require(std::abs(mscale) < 1e9, "a RoPE scaling that gives the attention an impossible scale");
  return mscale;
}

void check_rope(const Rope& rope, uint64_t dims, const Keys& keys) {
  if (rope.scaling != Rope::Scaling::kNone && !is_scaled(rope) && (rope.factor != 1 || rope.attention_factor != 1))
    inexact(keys, "llama.cpp and transformers scale the attention differently if RoPE's factor is not above 1");
  if (keys.from_gguf() || rope.scaling != Rope::Scaling::kYarn || !rope.truncates) return;
  const Rope built_in{.theta = rope.theta, .factor = rope.factor, .original_context = rope.original_context};
  if (!same_factors(yarn_factors(rope, dims / 2), yarn_factors(built_in, dims / 2))) {
    inexact(keys,
            "llama.cpp does not read YaRN's betas from this model's GGUF, so it has to be run with "
            "--yarn-beta-fast {} --yarn-beta-slow {}",
            rope.beta_fast, rope.beta_slow);
  }
}

// Sets kLogMultiplierKey, and changes `rope.attention_factor` to the value that rope.scaling.attn_factor needs.
void attention_scale_to_gguf(Rope& rope, Keys& keys) {
  const Config parameters = rope_parameters(keys.config());
  const float all_dim = parameters.real("mscale_all_dim").value_or(0);
  if (std::min(all_dim, parameters.real("mscale").value_or(0)) < 0 && parameters.find("attention_factor") == nullptr)
    parameters.refuse(all_dim < 0 ? "mscale_all_dim" : "mscale", "at least 0");
  const float base = rope.attention_factor * yarn_attention_factor(rope.factor);
  const double mscale = mscale_giving(yarn_attention_factor(rope.factor, all_dim) / base, rope, keys);
  if (mscale == 0) return;
  keys.set(kLogMultiplierKey, static_cast<float>(0.1 * mscale));
  if (rope.scaling == Rope::Scaling::kYarn) rope.attention_factor = std::abs(base - 1) < 1e-6F ? 1 : base;
}

void attention_scale_from_gguf(Rope rope, Keys& keys) {
  const float mscale = 10 * keys.get<float>(kLogMultiplierKey).value_or(0);
  const float usual = yarn_attention_factor(rope.factor);
  const bool is_yarn = rope.scaling == Rope::Scaling::kYarn;
  const float base = rope.attention_factor * (is_yarn && mscale != 0 ? 1 : usual);
  const auto all_dim = static_cast<float>(mscale_giving(base * yarn_attention_factor(rope.factor, mscale), rope, keys));
  // Equal values of mscale and mscale_all_dim give an attention_factor of 1, which is how the released models say so.
  const bool has_mscale = is_yarn && base == 1 && all_dim > 0;
  rope.attention_factor = has_mscale ? 1 : base / usual;
  Json scaling = rope_scaling_of(rope, keys.config());
  if (has_mscale) scaling.set("mscale", json_real(all_dim));
  if (all_dim < 0) scaling.set("attention_factor", json_real(base));
  if (all_dim != 0) scaling.set("mscale_all_dim", json_real(all_dim));
  keys.config().set("rope_scaling", std::move(scaling));
}

void scaled_rope_keys(Keys& keys, uint64_t dims) {
  // The betas are recorded for the way back, although llama.cpp takes them only from its command line.
  const RopeSupport support{.reads_yarn_betas = true};
  Rope rope = keys.to_gguf() ? rope_from_config(keys.config(), dims, keys) : rope_from_gguf(dims, support, keys);
  check_rope(rope, dims, keys);
  if (keys.to_gguf()) {
    if (is_scaled(rope)) attention_scale_to_gguf(rope, keys);
    return rope_to_gguf(rope, dims, support, keys);
  }
  rope_to_config(rope, keys.config());
  keys.ignore({kLogMultiplierKey});
  if (is_scaled(rope)) attention_scale_from_gguf(rope, keys);
}

// ---- Keys

// A model with no q_lora_rank has a single matrix for its queries. GGUF says so with a rank of 0.
void query_rank(Keys& keys) {
  constexpr std::string_view kRankKey = "attention.q_lora_rank";
  Hyperparameters& config = keys.config();
  if (keys.from_gguf() && keys.find_tensor("blk.0.attn_q.weight") != nullptr) {
    keys.ignore({kRankKey});
    return config.set("q_lora_rank", Json());
  }
  const uint64_t rank = keys.count("q_lora_rank", kRankKey);
  // llama.cpp recognizes DeepSeek-V2-Lite, GigaChat 3 Lightning and Kanana 2 by these sizes.
  const uint64_t layers = config.layers();
  const bool is_lite = layers == 26 || layers == 27 || (layers == 48 && config.size("vocab_size") == 128256);
  if (keys.to_gguf() && is_lite && rank != 0)
    inexact(keys, "llama.cpp takes a model of {} layers to have no q_lora_rank, and cannot load this one", layers);
}

void head_keys(Keys& keys) {
  constexpr uint64_t kMaxHeadDim = 1 << 14;
  Hyperparameters& config = keys.config();
  const uint64_t heads = keys.size("num_attention_heads", "attention.head_count");
  const uint64_t rank = keys.size("kv_lora_rank", "attention.kv_lora_rank");
  const uint64_t rotated = keys.size("qk_rope_head_dim", "rope.dimension_count");
  config.require(rotated % 2 == 0 && rotated <= kMaxHeadDim,
                 fmt::format("a RoPE over {} dimensions, which must be even and at most {}", rotated, kMaxHeadDim));
  const bool is_absorbed = keys.to_gguf() || keys.get<uint32_t>("attention.key_length_mla").value_or(0) != 0;
  const std::string_view key_length = is_absorbed ? "attention.key_length_mla" : "attention.key_length";
  if (keys.to_gguf()) {
    keys.set_count(key_length, config.size("qk_nope_head_dim") + rotated);
  } else {
    config.set_count("qk_nope_head_dim", std::max(keys.get_size(key_length), rotated) - rotated);
    config.set_count("num_key_value_heads", heads);
  }
  keys.size("v_head_dim", is_absorbed ? "attention.value_length_mla" : "attention.value_length");
  keys.derived("attention.head_count_kv", is_absorbed ? 1 : heads, heads);
  if (!is_absorbed) return;
  keys.derived("attention.key_length", rank + rotated);
  keys.derived("attention.value_length", rank);
}

// transformers gives the norms of the latent vectors an epsilon of 1e-6, while llama.cpp has one epsilon for all norms.
// No GGUF can tell them apart, so the 1e-5 of released models is accepted. It changes a latent vector with a mean
// square of s by a share of 4.5e-6 / s.
void norm_epsilon(Keys& keys) {
  constexpr float kLargest = 1e-5F;
  const float epsilon = keys.positive("rms_norm_eps", "attention.layer_norm_rms_epsilon");
  if (epsilon > kLargest)
    inexact(keys, "llama.cpp gives the attention's latent norms the rms_norm_eps {}, and transformers 1e-06", epsilon);
}

void common_keys(Keys& keys, Gating gating) {
  model_sizes(keys);
  deepseek_moe::mtp_keys(keys, /*loads_mtp=*/false);
  keys.size("intermediate_size", "feed_forward_length");
  vocabulary_size(keys);
  norm_epsilon(keys);
  silu_activation(keys);
  keys.fixed_flag("attention_bias", false);
  query_rank(keys);
  head_keys(keys);
  whole_rotary_dim(keys, keys.config().size("qk_rope_head_dim"));
  scaled_rope_keys(keys, keys.config().size("qk_rope_head_dim"));
  unsupported_window(keys);
  deepseek_moe::moe_keys(keys, gating);
}

void v2_keys(Keys& keys) {
  common_keys(keys, Gating::kSoftmax);
  keys.fixed_flag("mlp_bias", false);
}

// The GGUF's rows are always interleaved. It records if the source's were not, so that the rows that come back are
// those for which the model's adapters were trained.
void v3_keys(Keys& keys) {
  constexpr const char* kInterleavedKey = "general.tensorferry.rope_interleave";
  common_keys(keys, Gating::kSigmoid);
  if (keys.to_gguf() && !keys.config().flag("rope_interleave")) keys.model().keys.set(kInterleavedKey, false);
  if (keys.from_gguf() && keys.metadata().get<bool>(kInterleavedKey) == false)
    keys.config().set("rope_interleave", json_flag(false));
}

// transformers finds this family's dense layers in mlp_layer_types, and ignores first_k_dense_replace.
void glm_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  if (keys.to_gguf()) {
    const bool is_listed = config.has("mlp_layer_types");
    const auto kinds = is_listed ? config.layer_kinds("mlp_layer_types", {"dense", "sparse"}) : std::vector<size_t>{0};
    if (!std::ranges::is_sorted(kinds))
      fail<UnsupportedError>("mlp_layer_types has a dense layer after a sparse one, which llama.cpp cannot run");
    config.set_count("first_k_dense_replace", static_cast<uint64_t>(std::ranges::count(kinds, 0U)));
  }
  v3_keys(keys);
  if (keys.to_gguf() || config.count("first_k_dense_replace") == 1) return;
  std::vector<bool> is_dense(config.layers());
  std::fill_n(is_dense.begin(), std::min(config.layers(), config.count("first_k_dense_replace")), true);
  config.set_layer_kinds("mlp_layer_types", is_dense, "dense", "sparse");
}

// ---- Weights

// Adds a projection whose rows are `heads` runs of `plain` rows and then qk_rope_head_dim rotated ones. llama.cpp's
// RoPE pairs neighbours, so the rotated rows are reordered unless they are interleaved already.
void partly_rotated(const Module& module, std::string_view folder, std::string_view gguf, uint64_t heads,
                    uint64_t plain, uint64_t in_features, bool is_interleaved) {
  const uint64_t rotated = module.config().size("qk_rope_head_dim");
  const uint64_t rows = heads * (plain + rotated);
  Transforms transforms;
  if (!is_interleaved) {
    transforms = {reshape({heads, plain + rotated, in_features}), split(1, {plain, rotated}),
                  only(1, regroup(1, 2, rotated / 2)), concatenate(1), reshape({rows, in_features})};
  }
  module.linear(folder, gguf, rows, in_features, false, transforms);
}

void latent_attention(const Module& module, bool is_interleaved) {
  const Hyperparameters& config = module.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t heads = config.size("num_attention_heads");
  const uint64_t key_dim = config.size("qk_nope_head_dim");
  const uint64_t value_dim = config.size("v_head_dim");
  if (const uint64_t rank = config.count("q_lora_rank"); rank != 0) {
    module.linear("q_a_proj", "attn_q_a", rank, hidden_size);
    module.norm("q_a_layernorm", "attn_q_a_norm", rank);
    partly_rotated(module, "q_b_proj", "attn_q_b", heads, key_dim, rank, is_interleaved);
  } else {
    partly_rotated(module, "q_proj", "attn_q", heads, key_dim, hidden_size, is_interleaved);
  }
  const uint64_t rank = config.size("kv_lora_rank");
  partly_rotated(module, "kv_a_proj_with_mqa", "attn_kv_a_mqa", 1, rank, hidden_size, is_interleaved);
  module.norm("kv_a_layernorm", "attn_kv_a_norm", rank);
  const Slot expansion = {"kv_b_proj.weight", {heads * (key_dim + value_dim), rank}};
  if (module.in_gguf("attn_kv_b.weight")) {
    module.add_group({expansion}, {"attn_kv_b.weight"}, {});
  } else {
    module.add_group(
        {expansion}, {"attn_k_b.weight", "attn_v_b.weight"},
        {reshape({heads, key_dim + value_dim, rank}), split(1, {key_dim, value_dim}), only(0, transpose())});
  }
  module.linear("o_proj", "attn_output", hidden_size, heads * value_dim);
}

void common_weights(const Module& model, Gating gating, bool is_interleaved) {
  const uint64_t hidden_size = model.config().size("hidden_size");
  embedding_norm_and_head(model);
  for (const Module& layer : deepseek_moe::layers_with_mtp(model)) {
    layer.norm("input_layernorm", "attn_norm", hidden_size);
    latent_attention(layer.child("self_attn."), is_interleaved);
    layer.norm("post_attention_layernorm", "ffn_norm", hidden_size);
    deepseek_moe::mlp_or_moe(layer, gating);
  }
}

void v2_weights(const Module& model) { common_weights(model, Gating::kSoftmax, true); }

void v3_weights(const Module& model) {
  common_weights(model, Gating::kSigmoid, model.config().flag("rope_interleave"));
  model.leave_out_all("mm_projector.", kVisionLeftOut);
}

// ---- Telling the families apart in a GGUF

// These are the sizes by which llama.cpp recognizes GLM-4.7-Flash.
bool has_glm_sizes(const Metadata& metadata) {
  const uint32_t layers = metadata.get<uint32_t>("deepseek2.block_count").value_or(0);
  return (layers == 47 || layers == 48) && metadata.get<uint32_t>("deepseek2.vocab_size") == 154880U;
}

bool has_sigmoid_gating(const Metadata& metadata) {
  const uint32_t gating = metadata.get<uint32_t>(fmt::format("deepseek2.{}", kGatingKey)).value_or(0);
  return gating == 0 ? has_glm_sizes(metadata) : gating == static_cast<uint32_t>(Gating::kSigmoid);
}

bool is_v2(const Metadata& metadata) { return !has_sigmoid_gating(metadata); }

bool is_glm(const Metadata& metadata) {
  return has_sigmoid_gating(metadata) &&
         (has_glm_sizes(metadata) || metadata.get<std::string>(kFamilyKey) == "glm4_moe_lite");
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"deepseek_v2"},
           .classes = {"DeepseekV2ForCausalLM", "DeepseekV2Model"},
           .architecture = "deepseek2",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = R"({"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
               "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "vocab_size": 102400,
               "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
               "v_head_dim": 128, "first_k_dense_replace": 0, "moe_intermediate_size": 1407, "n_routed_experts": 64,
               "n_shared_experts": 2, "routed_scaling_factor": 1.0, "topk_method": "greedy", "bos_token_id": 1,
               "eos_token_id": 2})",
           .aliases = {deepseek_moe::kRoutedExperts, {"num_experts", "n_routed_experts"}},
           .remote_code = {"modeling_deepseek.DeepseekV2ForCausalLM", "modeling_deepseek.DeepseekV2Model"},
           .keys = v2_keys,
           .weights = v2_weights,
           .takes_gguf = is_v2},
          {.model_types = {"glm4_moe_lite"},
           .classes = {"Glm4MoeLiteForCausalLM", "Glm4MoeLiteModel"},
           .architecture = "deepseek2",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = R"({"hidden_size": 2048, "intermediate_size": 10240, "num_hidden_layers": 47,
               "num_attention_heads": 20, "max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "vocab_size": 154880,
               "q_lora_rank": 768, "kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64,
               "v_head_dim": 256, "rope_interleave": true, "moe_intermediate_size": 1536, "n_routed_experts": 64,
               "n_shared_experts": 1, "num_experts_per_tok": 4, "n_group": 1, "topk_group": 1, "norm_topk_prob": true,
               "routed_scaling_factor": 1.8, "bos_token_id": 0, "eos_token_id": 1})",
           .aliases = {deepseek_moe::kRoutedExperts, {"head_dim", "qk_rope_head_dim"}},
           .keys = glm_keys,
           .weights = v3_weights,
           .takes_gguf = is_glm},
          // Kimi K2 is a DeepSeek-V3 under another model_type, and Kimi K2.5 adds a vision tower to it.
          {.model_types = {"deepseek_v3", "kimi_k2", "kimi_k25"},
           .classes = {"DeepseekV3ForCausalLM", "DeepseekV3Model", "KimiK25ForConditionalGeneration",
                       "Kimi_K25ForConditionalGeneration"},
           .architecture = "deepseek2",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = R"({"hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61,
               "num_attention_heads": 128, "max_position_embeddings": 4096, "rms_norm_eps": 1e-6, "vocab_size": 129280,
               "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
               "v_head_dim": 128, "rope_interleave": true, "first_k_dense_replace": 3, "moe_intermediate_size": 2048,
               "n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4,
               "norm_topk_prob": true, "routed_scaling_factor": 2.5, "bos_token_id": 0, "eos_token_id": 1})",
           .aliases = {deepseek_moe::kRoutedExperts},
           .remote_code = {"modeling_deepseek.DeepseekV3ForCausalLM", "modeling_deepseek.DeepseekV3Model",
                           "modeling_kimi_k25.KimiK25ForConditionalGeneration"},
           .keys = v3_keys,
           .weights = v3_weights,
           .takes_gguf = has_sigmoid_gating}};
}

}  // namespace ferry::models::deepseek
