// The names and settings are those of transformers' convert_mistral3_weights_to_hf.py. Nothing here refuses a tower,
// since most jobs leave it out. A job that reads the tower checks it like any folder's.
#include "models/native/vision.h"

#include "base/names.h"
#include "tensor/rearranged.h"

namespace ferry::models::native {
namespace {

// Each row replaces a part of a name, and all rows apply in turn.
constexpr std::pair<std::string_view, std::string_view> kTowerNames[] = {
    {"vision_encoder.", "vision_tower."},
    {"vision_language_adapter.w_in.", "multi_modal_projector.linear_1."},
    {"vision_language_adapter.w_out.", "multi_modal_projector.linear_2."},
    {"patch_merger.", "multi_modal_projector.patch_merger."},
    {"pre_mm_projector_norm.", "multi_modal_projector.norm."},
    {".wq.", ".q_proj."},
    {".wk.", ".k_proj."},
    {".wv.", ".v_proj."},
    {".wo.", ".o_proj."},
    {".w1.", ".gate_proj."},
    {".w2.", ".down_proj."},
    {".w3.", ".up_proj."},
};

// The native RoPE pairs neighbouring rows, and transformers' pairs the two halves of a head.
Tensor with_tower_rope_halves(const Tensor& tensor, const Config& params) {
  const uint64_t heads = params.part("vision_encoder").count("num_attention_heads").value_or(0);
  const bool fits =
      tensor.shape().size() == 2 && tensor.size() != 0 && heads != 0 && tensor.shape()[0] % (2 * heads) == 0;
  return fits ? regrouped(tensor, 0, tensor.shape()[0] / (2 * heads), 2) : tensor;
}

}  // namespace

std::optional<Tensor> as_tower_tensor(const Tensor& tensor, const Config& params) {
  std::string name = tensor.name();
  if (!name.starts_with("vision_") && !name.starts_with("patch_merger.") && !name.starts_with("pre_mm_projector_norm."))
    return std::nullopt;
  const bool is_rotated = glob_matches("vision_encoder.*.w[qk].weight", name);
  for (const auto& [stored, usual] : kTowerNames) name = replace_all(name, stored, usual);
  // Llama 4's tower has other names. This prefix marks its tensors as a tower's.
  if (!name.starts_with("vision_tower.") && !name.starts_with("multi_modal_projector."))
    name.insert(0, "vision_tower.");
  return (is_rotated ? with_tower_rope_halves(tensor, params) : tensor).renamed(name);
}

Json with_tower_config(Json text_config, const Config& params) {
  const Config encoder = params.part("vision_encoder");
  Json vision = json_object({{"model_type", json_text("pixtral")}, {"hidden_act", json_text("silu")}});
  for (const Json& member : encoder.json().items) vision.set(member.key, member);
  const bool merges = encoder.text("mm_projector_id") == "patch_merge";
  Json config = json_object({{"architectures", json_array({json_text(merges ? "Mistral3ForConditionalGeneration"
                                                                            : "LlavaForConditionalGeneration")})},
                             {"model_type", json_text(merges ? "mistral3" : "llava")},
                             {"vision_feature_layer", json_integer(-1)},
                             {"vision_feature_select_strategy", json_text("full")},
                             {"multimodal_projector_bias", json_flag(encoder.flag("adapter_bias") != false)},
                             {"spatial_merge_size", json_integer(encoder.count("spatial_merge_size").value_or(1))}});
  config.set("text_config", std::move(text_config));
  config.set("vision_config", std::move(vision));
  return config;
}

}  // namespace ferry::models::native
