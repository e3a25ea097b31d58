// Llama (with SmolLM and other models that are saved as a Llama), Mistral and Mixtral. llama.cpp runs all as "llama".
#include "base/fail.h"
#include "base/names.h"
#include "models/recipe.h"

namespace ferry::models {
namespace {

std::vector<Weight> biases() {
  return {{"self_attn.q_proj.bias", "attn_q.bias", {kQueryDim}, kPermuted, "", "attention_bias"},
          {"self_attn.k_proj.bias", "attn_k.bias", {kKeyValueDim}, kPermuted, "", "attention_bias"},
          {"self_attn.v_proj.bias", "attn_v.bias", {kKeyValueDim}, kSame, "", "attention_bias"},
          {"self_attn.o_proj.bias", "attn_output.bias", {kHiddenSize}, kSame, "", "attention_bias"},
          {"mlp.gate_proj.bias", "ffn_gate.bias", {kIntermediateSize}, kSame, "", "mlp_bias"},
          {"mlp.up_proj.bias", "ffn_up.bias", {kIntermediateSize}, kSame, "", "mlp_bias"},
          {"mlp.down_proj.bias", "ffn_down.bias", {kHiddenSize}, kSame, "", "mlp_bias"}};
}

std::vector<Weight> experts() {
  return {
      {"post_attention_layernorm.weight", "ffn_norm.weight", {kHiddenSize}},
      {"block_sparse_moe.gate.weight", "ffn_gate_inp.weight", {kNumExperts, kHiddenSize}},
      {"block_sparse_moe.experts.{}.w1.weight", "ffn_gate_exps.weight", {kIntermediateSize, kHiddenSize}, kStacked},
      {"block_sparse_moe.experts.{}.w3.weight", "ffn_up_exps.weight", {kIntermediateSize, kHiddenSize}, kStacked},
      {"block_sparse_moe.experts.{}.w2.weight", "ffn_down_exps.weight", {kHiddenSize, kIntermediateSize}, kStacked}};
}

// Splits stacked experts into one tensor for each expert. transformers 5 can save them as it holds them in memory:
// stacked, and with each expert's w1 above its w3 in one tensor, gate_up_proj.
TensorList unstack_experts(const TensorList& tensors, const Hyperparameters& hparams) {
  constexpr size_t kLongestSplitName = 1024;  // Bounds a name, which is copied for each expert.
  const uint64_t mlp_size = hparams.intermediate_size;
  TensorList apart;
  const auto add = [&](const Tensor& tensor) {
    if (apart.find(tensor.name()) != nullptr)
      fail<FormatError>("the checkpoint has {} in two forms", quote(tensor.name()));
    apart.add(tensor);
  };
  for (const Tensor& tensor : tensors) {
    // transformers 5 calls the block of experts "mlp", unlike Mixtral's released files.
    const std::string name = replace_all(tensor.name(), ".mlp.", ".block_sparse_moe.");
    const auto split = [&](std::string_view kind, uint64_t first_row, const Shape& shape) {
      for (uint64_t i = 0; i < hparams.num_local_experts; ++i) {
        const std::string own = fmt::format("{}.{}.{}.weight", name.substr(0, name.rfind('.')), i, kind);
        add(tensor.slice({{i, 1}, {first_row, shape[0]}}).reshape(shape).renamed(own));
      }
    };
    const bool may_split = name.size() <= kLongestSplitName;
    if (may_split && name.ends_with(".experts.gate_up_proj") &&
        tensor.shape() == Shape{hparams.num_local_experts, 2 * mlp_size, hparams.hidden_size}) {
      split("w1", 0, {mlp_size, hparams.hidden_size});
      split("w3", mlp_size, {mlp_size, hparams.hidden_size});
    } else if (may_split && name.ends_with(".experts.down_proj") &&
               tensor.shape() == Shape{hparams.num_local_experts, hparams.hidden_size, mlp_size}) {
      split("w2", 0, {hparams.hidden_size, mlp_size});
    } else {
      add(tensor.renamed(name));
    }
  }
  return apart;
}

}  // namespace

Recipe llama() {
  return {.model_type = "llama",
          .classes = {"LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel"},
          .architecture = "llama",
          .tokenizer_class = "LlamaTokenizer",
          .defaults = R"({"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
              "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "vocab_size": 32000,
              "bos_token_id": 1, "eos_token_id": 2})",
          .fixed_settings = {silu()},
          .outer = common_outer_weights(),
          .layer = joined({common_attention_weights(kPermuted), common_mlp_weights(), biases()}),
          .reads_rope_freqs = true};
}

Recipe mistral() {
  Recipe recipe = llama();
  recipe.model_type = "mistral";
  recipe.classes = {"MistralForCausalLM", "MistralModel"};
  recipe.defaults = R"({"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-6,
      "vocab_size": 32000, "sliding_window": 4096, "bos_token_id": 1, "eos_token_id": 2})";
  recipe.layer = joined({common_attention_weights(kPermuted), common_mlp_weights()});
  recipe.has_sliding_window = true;
  return recipe;
}

Recipe mixtral() {
  Recipe recipe = llama();
  recipe.model_type = "mixtral";
  recipe.classes = {"MixtralForCausalLM", "MixtralModel"};
  recipe.defaults = R"({"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
      "vocab_size": 32000, "sliding_window": null, "rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2,
      "bos_token_id": 1, "eos_token_id": 2})";
  recipe.keys = {{"num_local_experts", "expert_count", &Hyperparameters::num_local_experts},
                 {"num_experts_per_tok", "expert_used_count", &Hyperparameters::num_experts_per_tok}};
  recipe.layer = joined({common_attention_weights(kPermuted), experts()});
  recipe.normalize_tensors = unstack_experts;
  recipe.has_sliding_window = true;
  return recipe;
}

}  // namespace ferry::models
