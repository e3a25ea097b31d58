// Wan 2.1 and 2.2: text to video, image to video and VACE. Its other variants, such as S2V and Animate, are recognised
// under their original names.
#include <algorithm>

#include "base/fail.h"
#include "models/diffusion/architecture.h"

namespace ferry::diffusion {
namespace {

std::vector<Section> wan_sections() {
  using enum Mapping::Kind;
  using enum Mapping::Presence;
  const std::vector<Mapping> block = {
      {"modulation", {"scale_shift_table"}, kTensor},
      {"self_attn.q", {"attn1.to_q"}},
      {"self_attn.k", {"attn1.to_k"}},
      {"self_attn.v", {"attn1.to_v"}},
      {"self_attn.o", {"attn1.to_out.0"}},
      {"self_attn.norm_q.weight", {"attn1.norm_q.weight"}, kTensor},
      {"self_attn.norm_k.weight", {"attn1.norm_k.weight"}, kTensor},
      {"norm3", {"norm2"}},
      {"cross_attn.q", {"attn2.to_q"}},
      {"cross_attn.k", {"attn2.to_k"}},
      {"cross_attn.v", {"attn2.to_v"}},
      {"cross_attn.o", {"attn2.to_out.0"}},
      {"cross_attn.norm_q.weight", {"attn2.norm_q.weight"}, kTensor},
      {"cross_attn.norm_k.weight", {"attn2.norm_k.weight"}, kTensor},
      {"cross_attn.k_img", {"attn2.add_k_proj"}, kLayer, kOptional},
      {"cross_attn.v_img", {"attn2.add_v_proj"}, kLayer, kOptional},
      {"cross_attn.norm_k_img.weight", {"attn2.norm_added_k.weight"}, kTensor, kOptional},
      {"ffn.0", {"ffn.net.0.proj"}},
      {"ffn.2", {"ffn.net.2"}},
  };
  std::vector<Mapping> vace_block = block;
  vace_block.push_back({"before_proj", {"proj_in"}, kLayer, kOptional});
  vace_block.push_back({"after_proj", {"proj_out"}});
  return {
      {"",
       "",
       {{"patch_embedding", {"patch_embedding"}},
        {"vace_patch_embedding", {"vace_patch_embedding"}, kLayer, kOptional},
        {"text_embedding.0", {"condition_embedder.text_embedder.linear_1"}},
        {"text_embedding.2", {"condition_embedder.text_embedder.linear_2"}},
        {"time_embedding.0", {"condition_embedder.time_embedder.linear_1"}},
        {"time_embedding.2", {"condition_embedder.time_embedder.linear_2"}},
        {"time_projection.1", {"condition_embedder.time_proj"}},
        {"img_emb.proj.0", {"condition_embedder.image_embedder.norm1"}, kLayer, kOptional},
        {"img_emb.proj.1", {"condition_embedder.image_embedder.ff.net.0.proj"}, kLayer, kOptional},
        {"img_emb.proj.3", {"condition_embedder.image_embedder.ff.net.2"}, kLayer, kOptional},
        {"img_emb.proj.4", {"condition_embedder.image_embedder.norm2"}, kLayer, kOptional},
        {"img_emb.emb_pos", {"condition_embedder.image_embedder.pos_embed"}, kTensor, kOptional},
        {"head.modulation", {"scale_shift_table"}, kTensor},
        {"head.head", {"proj_out"}}}},
      {"blocks.", "blocks.", block},
      {"vace_blocks.", "vace_blocks.", vace_block},
  };
}

// The loaders spread VACE's blocks evenly over the model's blocks.
std::optional<Json> wan_vace_layers(uint64_t layers, uint64_t vace_blocks) {
  if (layers < vace_blocks) return std::nullopt;
  std::vector<uint64_t> places;
  for (uint64_t i = 0; i < vace_blocks; ++i) places.push_back(i * (layers / vace_blocks));
  return json_counts(places);
}

Settings wan_settings(const TensorList& tensors) {
  constexpr std::string_view kPatches = "patch_embedding.weight";
  const uint64_t hidden_size = dimension(tensors, kPatches, 5, 0);
  const Shape& shape = tensors.find(kPatches)->shape();
  const uint64_t outputs = dimension(tensors, "head.head.weight", 2, 0);
  const uint64_t layers = count_blocks(tensors, "blocks.");
  const auto size_or_null = [&](std::string_view name, size_t rank, size_t axis) {
    return tensors.find(name) != nullptr ? json_count(dimension(tensors, name, rank, axis)) : Json();
  };
  std::vector<Setting> keys = head_settings(hidden_size, 128);
  keys.insert(keys.end(), {{"eps", json_real(1e-6F), Setting::kAssumed},
                           {"num_layers", json_count(layers)},
                           {"in_channels", json_count(shape[1])},
                           {"out_channels", json_count(outputs / (shape[2] * shape[3] * shape[4])), Setting::kImplied},
                           {"patch_size", json_counts({shape[2], shape[3], shape[4]})},
                           {"text_dim", size_or_null("text_embedding.0.weight", 2, 1)},
                           {"freq_dim", size_or_null("time_embedding.0.weight", 2, 1)},
                           {"ffn_dim", size_or_null("blocks.0.ffn.0.weight", 2, 0)},
                           {"cross_attn_norm", json_flag(tensors.find("blocks.0.norm3.weight") != nullptr)},
                           {"image_dim", size_or_null("img_emb.proj.0.weight", 1, 0)},
                           {"added_kv_proj_dim", size_or_null("blocks.0.cross_attn.k_img.weight", 2, 1)},
                           {"pos_embed_seq_len", size_or_null("img_emb.emb_pos", 3, 1)},
                           {"rope_max_seq_len", json_count(1024), Setting::kHarmless}});
  const uint64_t vace_blocks = count_blocks(tensors, "vace_blocks.");
  if (vace_blocks == 0) return {"WanTransformer3DModel", hidden_size, std::move(keys)};
  keys.push_back({"vace_layers", wan_vace_layers(layers, vace_blocks), Setting::kAssumed});
  keys.push_back({"vace_in_channels", json_count(dimension(tensors, "vace_patch_embedding.weight", 5, 1))});
  return {"WanVACETransformer3DModel", hidden_size, std::move(keys)};
}

Config wan_from_own_config(const Config& own) {
  if (!std::ranges::all_of(own.list("window_size"), [](const Json& side) { return integer_of(&side) == -1; }))
    own.refuse("window_size", "[-1, -1], since neither ComfyUI nor diffusers has windowed attention");
  Config config(json_object(), own.where());
  for (const std::string_view key : {"eps", "num_layers", "ffn_dim", "vace_layers"}) {
    if (const Json* value = own.find(key)) config.set(key, *value);
  }
  if (const uint32_t heads = own.count("num_heads").value_or(0); heads != 0) {
    config.set("num_attention_heads", json_count(heads));
    if (const auto hidden_size = own.count("dim")) config.set("attention_head_dim", json_count(*hidden_size / heads));
  }
  return config;
}

}  // namespace

Architecture wan() {
  return {
      .name = "wan",
      .markers = {"blocks.0.self_attn.norm_q.weight", "text_embedding.2.weight", "head.modulation"},
      .ends = {"^patch_embedding.weight"},
      .unquantized = {"modulation.", "patch_embedding.", "text_embedding.", "time_projection.", "time_embedding.",
                      "img_emb.", "head."},
      // The last two are Animate's and S2V's. Their matrices belong to no linear layer.
      .precise = {".modulation", "motion_encoder.", "trainable_cond_mask."},
      .ignored = {".attn2.norm_added_q."},  // Older versions of diffusers saved this norm, and never used it.
      .diffusers = DiffusersForm{
          .class_names = {"WanTransformer3DModel", "WanVACETransformer3DModel"},
          .markers = {"condition_embedder.time_proj.weight", "blocks.0.attn1.norm_q.weight", "patch_embedding.weight"},
          .sections = wan_sections(),
          .settings = wan_settings,
          .released_hidden_sizes = {1536, 3072, 5120},
          .from_own_config = wan_from_own_config,
      }};
}

}  // namespace ferry::diffusion
