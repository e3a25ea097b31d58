// GLM-4 MoE, which is GLM-4.5, 4.6 and 4.7, and the text model of GLM-4.5V and 4.6V. It has DeepSeek-V3's experts and
// an ordinary attention, in which RoPE rotates the first part of each head.
#include <utility>

#include "models/families/deepseek_moe.h"

namespace ferry::models::glm4_moe {
namespace {

constexpr std::string_view kSectionsKey = "rope.dimension_sections";

// A multimodal RoPE divides the rotated pairs among a token's time, row and column. A text gives all three the same
// position, so that it runs as with a plain RoPE. llama.cpp has a fourth section, which a text leaves unrotated.
void rope_sections(Keys& keys) {
  if (keys.from_gguf()) {
    const auto sections = keys.get<std::vector<int32_t>>(kSectionsKey).value_or(std::vector<int32_t>());
    if (sections.size() > 3 && sections[3] != 0)
      inexact(keys, "transformers has no fourth section in its RoPE, as {} has", quote(keys.full_name(kSectionsKey)));
    return;
  }
  const Config parameters = rope_parameters(keys.config());
  std::vector<int32_t> sections;
  for (const Json& item : parameters.list("mrope_section"))
    sections.push_back(parse_number<uint16_t>(item.text).value_or(0));
  if (sections.empty()) return;
  const uint32_t pairs = *keys.get<uint32_t>("rope.dimension_count") / 2;
  if (sections.size() != 3 || std::cmp_not_equal(sections[0] + sections[1] + sections[2], pairs))
    parameters.refuse("mrope_section", fmt::format("three counts that add up to {}", pairs));
  sections.push_back(0);
  keys.set(kSectionsKey, std::move(sections));
}

void glm_keys(Keys& keys) {
  const uint64_t head_dim = decoder_sizes(keys);
  deepseek_moe::mtp_keys(keys, /*loads_mtp=*/true);
  silu_activation(keys);
  attention_bias(keys);
  keys.flag_of_tensor("use_qk_norm", "blk.0.attn_q_norm.weight");
  keys.derived("attention.value_length", head_dim);
  rope_keys(keys, partial_rotary_dim(keys, head_dim));
  rope_sections(keys);
  unsupported_window(keys);
  deepseek_moe::moe_keys(keys, Gating::kSigmoid);
}

void glm_weights(const Module& model) {
  const Hyperparameters& config = model.config();
  embedding_norm_and_head(model);
  for (const Module& layer : deepseek_moe::layers_with_mtp(model)) {
    layer.norm("input_layernorm", "attn_norm", config.size("hidden_size"));
    attention(layer.child("self_attn."),
              {.has_qkv_bias = config.flag("attention_bias"), .has_head_norms = config.flag("use_qk_norm")});
    layer.norm("post_attention_layernorm", "post_attention_norm", config.size("hidden_size"));
    deepseek_moe::mlp_or_moe(layer, Gating::kSigmoid);
  }
  model.leave_out_all("visual.", kVisionLeftOut);
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"glm4_moe"},
           .classes = {"Glm4MoeForCausalLM", "Glm4MoeModel"},
           .architecture = "glm4moe",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = R"({"hidden_size": 4096, "intermediate_size": 10944, "num_hidden_layers": 46,
               "num_attention_heads": 96, "num_key_value_heads": 8, "max_position_embeddings": 131072,
               "rms_norm_eps": 1e-5, "vocab_size": 151552, "partial_rotary_factor": 0.5, "first_k_dense_replace": 1,
               "moe_intermediate_size": 1408, "n_routed_experts": 128, "n_shared_experts": 1, "num_experts_per_tok": 8,
               "n_group": 1, "topk_group": 1, "norm_topk_prob": true, "routed_scaling_factor": 1.0})",
           .aliases = {deepseek_moe::kRoutedExperts},
           .keys = glm_keys,
           .weights = glm_weights},
          // A folder gets only the text model back, which is then the family above.
          {.model_types = {"glm4v_moe_text", "glm4v_moe"},
           .classes = {"Glm4vMoeForConditionalGeneration"},
           .architecture = "glm4moe",
           .tokenizer_class = "PreTrainedTokenizerFast",
           .defaults = R"({"hidden_size": 4096, "intermediate_size": 10944, "num_hidden_layers": 46,
               "num_attention_heads": 96, "num_key_value_heads": 8, "max_position_embeddings": 65536,
               "rms_norm_eps": 1e-5, "vocab_size": 151424, "partial_rotary_factor": 0.5, "first_k_dense_replace": 1,
               "moe_intermediate_size": 1408, "n_routed_experts": 128, "n_shared_experts": 1, "num_experts_per_tok": 8,
               "n_group": 1, "topk_group": 1, "norm_topk_prob": true, "routed_scaling_factor": 1.0,
               "attention_bias": true})",
           .aliases = {deepseek_moe::kRoutedExperts},
           .keys = glm_keys,
           .weights = glm_weights,
           .takes_gguf = [](const Metadata& /*metadata*/) { return false; }}};
}

}  // namespace ferry::models::glm4_moe
