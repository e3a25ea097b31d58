// OpenAI's gpt-oss. Its attention has biases and a learned sink for each head, and its experts have biases too. The
// released experts are MXFP4, which both formats hold, so they are repacked and not decoded.
#include <algorithm>

#include "models/decoder.h"
#include "schemes/config.h"
#include "schemes/mxfp4_stacks.h"
#include "schemes/settings.h"
#include "tensor/rearranged.h"
#include "tensor/transposed.h"
#include "tensor/views.h"

namespace ferry::models::gpt_oss {
namespace {

// transformers takes this scaling if the config has none.
constexpr std::string_view kDefaultScaling = R"({"rope_type": "yarn", "factor": 32, "truncate": false,
    "original_max_position_embeddings": 4096})";

constexpr std::string_view kQuantizationConfig = R"({"modules_to_not_convert": ["model.layers.*.self_attn",
    "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"], "quant_method": "mxfp4"})";

// tensorferry's own key. It is true if the source's YaRN has `truncate: true`, unlike the released models'.
constexpr const char* kTruncatesKey = "general.tensorferry.yarn_truncates";

// The released models do not round the ends of YaRN's ramp to whole dimensions, but llama.cpp always does, and it reads
// no frequency factors in this architecture. No GGUF can avoid that difference, so it is no reason for a refusal.
void yarn_to_gguf(Keys& keys, uint64_t head_dim) {
  Hyperparameters& config = keys.config();
  if (!config.has("rope_parameters") && rope_parameters(config).json().items.empty())
    config.set("rope_scaling", parse_json(kDefaultScaling, "rope_scaling", {}));
  Rope rope = rope_from_config(config, head_dim, keys);
  if (rope.scaling == Rope::Scaling::kYarn && rope.truncates) keys.model().keys.set(kTruncatesKey, true);
  if (!rope.truncates && rope.beta_fast == Rope().beta_fast && rope.beta_slow == Rope().beta_slow) {
    const std::vector<float> trained = yarn_factors(rope, head_dim / 2);
    rope.truncates = true;
    if (!same_factors(yarn_factors(rope, head_dim / 2), trained)) {
      warn(keys.on_warning,
           "llama.cpp ignores YaRN's truncate: false in any GGUF of this model, so its logits will differ slightly "
           "from transformers', and more so in long texts");
    }
  }
  rope_to_gguf(rope, head_dim, {}, keys);
}

void yarn_from_gguf(Keys& keys, uint64_t head_dim) {
  Rope rope = rope_from_gguf(head_dim, {}, keys);
  rope.truncates = keys.metadata().get<bool>(kTruncatesKey).value_or(false);
  rope_to_config(rope, keys.config());
  if (rope.scaling == Rope::Scaling::kNone)
    keys.config().set("rope_scaling", json_object({{"rope_type", json_text("default")}}));
}

// llama.cpp needs the output projection's bias, so a model without attention biases gets zeros there.
void zero_output_biases(Keys& keys) {
  constexpr uint64_t kMostValues = 1 << 24;
  const Hyperparameters& config = keys.config();
  const uint64_t hidden_size = config.size("hidden_size");
  config.require(hidden_size * config.layers() <= kMostValues, "a hidden_size that is too large for so many layers");
  const std::vector<float> zeros(hidden_size);
  for (uint64_t i = 0; i < config.layers(); ++i) {
    const std::string name = fmt::format("blk.{}.attn_output.bias", i);
    if (keys.to_gguf()) keys.set_vector(name, zeros);
    if (keys.from_gguf() && keys.find_tensor(name) != nullptr && keys.get_vector(name, hidden_size) != zeros)
      inexact(keys, "transformers cannot have {} without the biases of the queries, keys and values", quote(name));
  }
}

void gpt_oss_keys(Keys& keys) {
  const uint64_t head_dim = decoder_sizes(keys);
  expert_counts(keys);
  keys.derived("expert_feed_forward_length", keys.config().size("intermediate_size"));
  keys.fixed_real("swiglu_limit", 7);
  if (keys.to_gguf()) keys.fixed_real("swiglu_alpha", 1.702F);
  if (!attention_bias(keys)) zero_output_biases(keys);
  whole_heads(keys);
  keys.to_gguf() ? yarn_to_gguf(keys, head_dim) : yarn_from_gguf(keys, head_dim);
  periodic_window(keys, {.period = 2, .assumed_size = 128});
}

// Transposes a stack of experts, and keeps its blocks if it is MXFP4.
Transform transpose_experts() {
  const auto with = [](std::optional<Tensor> (*repack)(const Tensor&), const Tensor& stack) {
    const std::optional<Tensor> repacked = repack(stack);
    return Tensors{repacked ? *repacked : transposed(stack)};
  };
  return {[=](const Tensors& tensors) { return with(schemes::repacked_for_ggml, tensors[0]); },
          [=](const Tensors& tensors, std::span<const Shape> /*shapes*/) {
            return with(schemes::repacked_from_ggml, tensors[0]);
          }};
}

// Splits a tensor into the even and the odd indexes of its second axis.
Transform deinterleave() {
  const auto apply = [](const Tensors& tensors) {
    const Shape& shape = tensors[0].shape();
    const auto starting_at = [&](uint64_t first) {
      return tensors[0].slice({{0, shape[0]}, {first, shape[1] / 2, 2}});
    };
    return Tensors{starting_at(0), starting_at(1)};
  };
  const auto undo = [](const Tensors& halves, std::span<const Shape> shapes) {
    const Shape& shape = shapes[0];
    if (shape.size() == 3) return Tensors{interleaved(halves[0].name(), halves, shape.back(), shape)};
    // Single values are interleaved much faster by a transposition.
    return Tensors{transposed(concatenated(halves, 0).reshape({2, halves[0].size()})).reshape(shape)};
  };
  return {apply, undo};
}

// The outputs of gate_up_proj alternate between the gate and the up projection.
void biased_experts(const Module& module) {
  const Hyperparameters& config = module.config();
  const uint64_t count = config.size("num_local_experts");
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t intermediate_size = config.size("intermediate_size");
  module.add_group({{"gate_up_proj", {count, hidden_size, 2 * intermediate_size}}},
                   {"ffn_gate_exps.weight", "ffn_up_exps.weight"}, {transpose_experts(), deinterleave()});
  module.add_group({{"gate_up_proj_bias", {count, 2 * intermediate_size}}}, {"ffn_gate_exps.bias", "ffn_up_exps.bias"},
                   {deinterleave()});
  module.add("down_proj", "ffn_down_exps.weight", {count, intermediate_size, hidden_size}, {transpose_experts()});
  module.add("down_proj_bias", "ffn_down_exps.bias", {count, hidden_size});
}

void gpt_oss_weights(const Module& model) {
  const Hyperparameters& config = model.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const bool has_bias = config.flag("attention_bias");
  embedding_norm_and_head(model, Module::Tying::kUnsupported);
  for (const Module& layer : model.layers()) {
    layer.norm("input_layernorm", "attn_norm", hidden_size);
    attention(layer.child("self_attn."), {has_bias, has_bias});
    layer.add("self_attn.sinks", "attn_sinks.weight", {config.size("num_attention_heads")});
    layer.norm("post_attention_layernorm", "post_attention_norm", hidden_size);
    layer.linear("mlp.router", "ffn_gate_inp", config.size("num_local_experts"), hidden_size, true);
    biased_experts(layer.child("mlp.experts."));
  }
}

// transformers loads MXFP4 only if all experts have it, so otherwise they are all decoded.
void finish_mxfp4(TensorList& tensors, Json& config) {
  const auto is_stack = [](const Tensor& tensor) { return tensor.shape().size() == 3; };
  const auto is_packed = [](const Tensor& tensor) { return stored_layer(tensor) != nullptr; };
  if (std::ranges::count_if(tensors, is_packed) == std::ranges::count_if(tensors, is_stack))
    return schemes::set_settings(config, parse_json(kQuantizationConfig, schemes::kSettingsKey, {}));
  TensorList decoded;
  for (const Tensor& tensor : tensors) {
    const Folded without_parts{tensor.encoding(), tensor.nbytes()};
    decoded.add(is_packed(tensor) ? Tensor(tensor.name(), folded_view(tensor.data(), without_parts)) : tensor);
  }
  tensors = std::move(decoded);
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"gpt_oss"},
           .classes = {"GptOssForCausalLM", "GptOssModel"},
           .architecture = "gpt-oss",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = R"({"hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
               "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072,
               "rms_norm_eps": 1e-5, "vocab_size": 201088, "sliding_window": 128, "rope_theta": 150000,
               "num_local_experts": 128, "num_experts_per_tok": 4, "attention_bias": true})",
           .aliases = {{"num_experts", "num_local_experts"}},
           .keys = gpt_oss_keys,
           .weights = gpt_oss_weights,
           .finish_folder = finish_mxfp4}};
}

}  // namespace ferry::models::gpt_oss
