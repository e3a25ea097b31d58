// The text models of Qwen2-VL, Qwen2.5-VL and Qwen3-VL, dense and MoE. They are Qwen2, Qwen3 and Qwen3-MoE with M-RoPE.
// transformers has no class that runs one of them without its tower, so such a GGUF comes back as that plain model.
#include <algorithm>

#include "models/families/qwen_experts.h"
#include "models/families/qwen_multimodal.h"

namespace ferry::models::qwen_vl {
namespace {

// A new config gets the keys of transformers 4, as the released models have them.
void rope(Keys& keys, qwen::MRope layout) {
  Hyperparameters& config = keys.config();
  whole_heads(keys);
  Json parameters = qwen::multimodal_rope(keys, config.size("head_dim"), layout);
  if (keys.to_gguf()) return;
  config.set("rope_theta", *parameters.find("rope_theta"));
  std::erase_if(parameters.items, [](const Json& member) { return member.key == "rope_theta"; });
  config.set("rope_scaling", std::move(parameters));
}

void qwen2_keys(Keys& keys) {
  decoder_sizes(keys);
  silu_activation(keys);
  rope(keys, qwen::MRope::kChunked);
  heads_fill_hidden_size(keys);
  unsupported_window(keys);
  // Build 9222 does not read the epsilon in this architecture. The usual ones are too small to matter.
  constexpr float kNegligibleEpsilon = 1e-5F;
  if (keys.to_gguf() && keys.config().real("rms_norm_eps") > kNegligibleEpsilon)
    inexact(keys, "llama.cpp runs a qwen2vl model with an rms_norm_eps of 0, not {}",
            keys.config().real("rms_norm_eps"));
}

// llama.cpp aborts if the last layer gets embeddings from DeepStack. They have no effect on a text, so the count stops
// short of that layer here, and only the tower is refused.
void deepstack(Keys& keys) {
  const Hyperparameters& config = keys.config();
  if (keys.from_gguf()) return keys.ignore({qwen::kDeepStackKey});
  const bool has_tower = config.has("vision_config");
  const uint64_t count = has_tower ? qwen::deepstack_mergers(config.all().part("vision_config")).size() : 0;
  keys.set_count(qwen::kDeepStackKey, std::min(count, config.layers() - 1));
}

void qwen3_attention(Keys& keys) {
  silu_activation(keys);
  rope(keys, qwen::MRope::kInterleaved);
  unsupported_window(keys);
  deepstack(keys);
}

void qwen3_keys(Keys& keys) {
  decoder_sizes(keys);
  qwen3_attention(keys);
}

void sparse_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  qwen::sparse_decoder_sizes(keys);
  config.set("norm_topk_prob", json_flag(true));  // transformers normalizes, whatever the config says.
  qwen::routing(keys, true);
  qwen3_attention(keys);
  // transformers saves a text_config that ties the head, but it follows the config around that one.
  if (keys.in_folder("lm_head.weight")) config.set("tie_word_embeddings", json_flag(false));
}

void qwen2_weights(const Module& model) {
  llama_like(model, {.has_qkv_bias = true});
  model.leave_out_all("visual.", kVisionLeftOut);
}

void qwen3_weights(const Module& model) {
  llama_like(model, {.has_head_norms = true});
  model.leave_out_all("visual.", kVisionLeftOut);
}

// The released models stack their experts with each matrix transposed, and transformers 5 saves stacks that are not.
// It tells the two forms apart by their shapes, so it takes a square matrix as not transposed.
bool has_square_experts(uint64_t hidden_size, uint64_t intermediate_size) {
  return hidden_size == intermediate_size || hidden_size == 2 * intermediate_size;
}

// One of the two stacks is never square, and that one shows the form of both.
bool has_transposed_stacks(const Module& mlp) {
  const uint64_t hidden_size = mlp.config().size("hidden_size");
  const bool asks_down = hidden_size != mlp.config().size("moe_intermediate_size");
  const Tensor* stacked = mlp.folder_tensor(asks_down ? "experts.down_proj" : "experts.gate_up_proj");
  return stacked != nullptr && stacked->shape().size() == 3 && stacked->shape()[asks_down ? 2 : 1] == hidden_size;
}

void transposed_experts(const Module& mlp) {
  const Hyperparameters& config = mlp.config();
  const uint64_t count = config.size("num_local_experts");
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t size = config.size("moe_intermediate_size");
  mlp.linear("gate", "ffn_gate_inp", count, hidden_size);
  mlp.add_group({{"experts.gate_up_proj", {count, hidden_size, 2 * size}}},
                {"ffn_gate_exps.weight", "ffn_up_exps.weight"}, {transpose(), split(1, {size, size})});
  mlp.add("experts.down_proj", "ffn_down_exps.weight", {count, size, hidden_size}, {transpose()});
}

void sparse_weights(const Module& model) {
  embedding_norm_and_head(model);
  for (const Module& layer : model.layers()) {
    qwen::norms_and_attention(layer, {.has_head_norms = true});
    const Module mlp = layer.child("mlp.");
    has_transposed_stacks(mlp) ? transposed_experts(mlp) : qwen::routed_experts(mlp);
  }
  model.leave_out_all("visual.", kVisionLeftOut);
}

// Replaces the matrices of single experts, which Qwen3-MoE has, with the stacks of Qwen3-VL-MoE.
void stack_experts(TensorList& tensors, uint64_t count) {
  constexpr std::string_view kFirst = ".experts.0.gate_proj.weight";
  const TensorList single = std::exchange(tensors, {});
  for (const Tensor& tensor : single) {
    const std::string& name = tensor.name();
    if (name.find(".experts.") == std::string::npos) tensors.add(tensor);
    if (!name.ends_with(kFirst)) continue;
    const std::string prefix = name.substr(0, name.size() - kFirst.size()) + ".experts.";
    Tensors stacks;
    for (const std::string_view matrix : {"gate", "up", "down"}) {
      for (uint64_t i = 0; i < count; ++i)
        stacks.push_back(*single.find(fmt::format("{}{}.{}_proj.weight", prefix, i, matrix)));
    }
    stacks = only(0, 2, concatenate(1)).apply(stack(count).apply(std::move(stacks)));
    if (!has_square_experts(tensor.shape()[1], tensor.shape()[0])) stacks = transpose().apply(std::move(stacks));
    tensors.add(stacks[0].renamed(prefix + "gate_up_proj"));
    tensors.add(stacks[1].renamed(prefix + "down_proj"));
  }
}

// Returns whether the folder has a tower. If it has none, the config becomes that of the plain model.
bool settle_config(Json& config, std::string_view plain_type, std::string_view plain_class) {
  if (std::erase_if(config.items, [](const Json& member) { return member.key == qwen::kHasTower; }) != 0) return true;
  config.set("architectures", json_array({json_text(plain_class)}));
  config.set("model_type", json_text(plain_type));
  Json scaling = *config.find("rope_scaling");
  std::erase_if(scaling.items, [](const Json& member) { return member.key.starts_with("mrope_"); });
  config.set("rope_scaling", text_of(scaling.find("rope_type")) == "default" ? Json() : scaling);
  return false;
}

void finish_qwen2(TensorList& /*tensors*/, Json& config) { settle_config(config, "qwen2", "Qwen2ForCausalLM"); }
void finish_qwen3(TensorList& /*tensors*/, Json& config) { settle_config(config, "qwen3", "Qwen3ForCausalLM"); }

void finish_sparse(TensorList& tensors, Json& config) {
  if (settle_config(config, "qwen3_moe", "Qwen3MoeForCausalLM"))
    stack_experts(tensors, config.find("num_experts")->as_unsigned().value_or(0));
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"qwen2_5_vl_text", "qwen2_5_vl", "qwen2_vl_text", "qwen2_vl"},
           .classes = {"Qwen2_5_VLForConditionalGeneration", "Qwen2_5_VLModel", "Qwen2_5_VLTextModel",
                       "Qwen2VLForConditionalGeneration", "Qwen2VLModel", "Qwen2VLTextModel"},
           .architecture = "qwen2vl",
           .tokenizer_class = "Qwen2Tokenizer",
           .defaults = R"({"hidden_size": 8192, "intermediate_size": 29568, "num_hidden_layers": 80,
               "num_attention_heads": 64, "num_key_value_heads": 8, "max_position_embeddings": 32768,
               "rms_norm_eps": 1e-5, "vocab_size": 152064, "sliding_window": 4096, "use_sliding_window": false,
               "max_window_layers": 80, "rope_theta": 1e6, "mrope_section": [16, 24, 24]})",
           .keys = qwen2_keys,
           .weights = qwen2_weights,
           .finish_folder = finish_qwen2},
          {.model_types = {"qwen3_vl_text", "qwen3_vl"},
           .classes = {"Qwen3VLForConditionalGeneration", "Qwen3VLModel", "Qwen3VLTextModel"},
           .architecture = "qwen3vl",
           .tokenizer_class = "Qwen2Tokenizer",
           .defaults = R"({"hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
               "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 128000,
               "rms_norm_eps": 1e-6, "vocab_size": 151936, "rope_theta": 5e5, "mrope_section": [24, 20, 20]})",
           .keys = qwen3_keys,
           .weights = qwen3_weights,
           .finish_folder = finish_qwen3},
          {.model_types = {"qwen3_vl_moe_text", "qwen3_vl_moe"},
           .classes = {"Qwen3VLMoeForConditionalGeneration", "Qwen3VLMoeModel", "Qwen3VLMoeTextModel"},
           .architecture = "qwen3vlmoe",
           .tokenizer_class = "Qwen2Tokenizer",
           .defaults = R"({"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
               "num_attention_heads": 16, "num_key_value_heads": 16, "max_position_embeddings": 128000,
               "rms_norm_eps": 1e-6, "vocab_size": 151936, "num_experts": 60, "num_experts_per_tok": 4,
               "decoder_sparse_step": 1, "moe_intermediate_size": 1408, "rope_theta": 5e5,
               "mrope_section": [24, 20, 20]})",
           .aliases = {qwen::kNumExperts},
           .keys = sparse_keys,
           .weights = sparse_weights,
           .finish_folder = finish_sparse}};
}

}  // namespace ferry::models::qwen_vl
