// FLUX.1: schnell, dev, Fill, Kontext and their fine-tunes. Models that share its blocks, such as Chroma and FLUX.2,
// are recognised under their original names.
#include "models/diffusion/architecture.h"

namespace ferry::diffusion {
namespace {

constexpr uint64_t kFluxHiddenSize = 3072;
constexpr uint64_t kFluxMlpRatio = 4;

std::vector<Section> flux_sections() {
  using enum Mapping::Kind;
  using enum Mapping::Presence;
  return {
      {"",
       "",
       {{"img_in", {"x_embedder"}},
        {"txt_in", {"context_embedder"}},
        {"time_in.in_layer", {"time_text_embed.timestep_embedder.linear_1"}},
        {"time_in.out_layer", {"time_text_embed.timestep_embedder.linear_2"}},
        {"vector_in.in_layer", {"time_text_embed.text_embedder.linear_1"}},
        {"vector_in.out_layer", {"time_text_embed.text_embedder.linear_2"}},
        {"guidance_in.in_layer", {"time_text_embed.guidance_embedder.linear_1"}, kLayer, kOptional},
        {"guidance_in.out_layer", {"time_text_embed.guidance_embedder.linear_2"}, kLayer, kOptional},
        {"final_layer.adaLN_modulation.1", {"norm_out.linear"}, kSwapped},
        {"final_layer.linear", {"proj_out"}}}},
      {"double_blocks.",
       "transformer_blocks.",
       {{"img_mod.lin", {"norm1.linear"}},
        {"img_attn.qkv", {"attn.to_q", "attn.to_k", "attn.to_v"}},
        {"img_attn.norm.query_norm.scale", {"attn.norm_q.weight"}, kTensor},
        {"img_attn.norm.key_norm.scale", {"attn.norm_k.weight"}, kTensor},
        {"img_attn.proj", {"attn.to_out.0"}},
        {"img_mlp.0", {"ff.net.0.proj"}},
        {"img_mlp.2", {"ff.net.2"}},
        {"txt_mod.lin", {"norm1_context.linear"}},
        {"txt_attn.qkv", {"attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"}},
        {"txt_attn.norm.query_norm.scale", {"attn.norm_added_q.weight"}, kTensor},
        {"txt_attn.norm.key_norm.scale", {"attn.norm_added_k.weight"}, kTensor},
        {"txt_attn.proj", {"attn.to_add_out"}},
        {"txt_mlp.0", {"ff_context.net.0.proj"}},
        {"txt_mlp.2", {"ff_context.net.2"}}}},
      {"single_blocks.",
       "single_transformer_blocks.",
       {{"modulation.lin", {"norm.linear"}},
        {"linear1", {"attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp"}, kLayer, kAlways, kFluxMlpRatio},
        {"norm.query_norm.scale", {"attn.norm_q.weight"}, kTensor},
        {"norm.key_norm.scale", {"attn.norm_k.weight"}, kTensor},
        {"linear2", {"proj_out"}}}},
  };
}

// The config's patch_size only multiplies out_channels, so it is always 1 here.
Settings flux_settings(const TensorList& tensors) {
  const uint64_t hidden_size = dimension(tensors, "img_in.weight", 2, 0);
  const uint64_t head_dim = dimension(tensors, "double_blocks.0.img_attn.norm.key_norm.scale", 1, 0);
  const auto inputs_of = [&](std::string_view name) { return json_count(dimension(tensors, name, 2, 1)); };
  std::vector<Setting> keys = head_settings(hidden_size, head_dim);
  keys.insert(
      keys.end(),
      {{"axes_dims_rope", head_dim == 128 ? std::optional(json_counts({16, 56, 56})) : std::nullopt, Setting::kAssumed},
       {"num_layers", json_count(count_blocks(tensors, "double_blocks."))},
       {"num_single_layers", json_count(count_blocks(tensors, "single_blocks."))},
       {"in_channels", inputs_of("img_in.weight")},
       {"out_channels", json_count(dimension(tensors, "final_layer.linear.weight", 2, 0)), Setting::kImplied},
       {"patch_size", json_count(1), Setting::kImplied},
       {"joint_attention_dim", inputs_of("txt_in.weight")},
       {"pooled_projection_dim", inputs_of("vector_in.in_layer.weight")},
       {"guidance_embeds", json_flag(tensors.find("guidance_in.in_layer.weight") != nullptr)}});
  return {"FluxTransformer2DModel", hidden_size, std::move(keys)};
}

std::string_view flux_obstacle(const TensorList& tensors) {
  if (tensors.find("double_blocks.0.img_mod.lin.weight") == nullptr) return {};  // It is a relative of FLUX.1.
  const Tensor* fused = tensors.find("single_blocks.0.linear1.weight");
  const uint64_t rows = fused != nullptr && !fused->shape().empty() ? fused->shape()[0] : 0;
  if (rows == (3 + kFluxMlpRatio) * kFluxHiddenSize) return {};
  return "it has single blocks with a hidden size of 3072";
}

}  // namespace

Architecture flux() {
  return {.name = "flux",
          .markers = {"double_blocks.0.img_attn.proj.weight"},
          .ends = {"img_in", "txt_in", "final_layer"},
          .unquantized = {"txt_in.", "time_in.", "vector_in.", "guidance_in.", "final_layer."},
          // diffusers tells the variants apart by this matrix's row length, which it counts in bytes for bf16.
          .precise = {"img_in."},
          .other_endings = {{".query_norm.weight", ".query_norm.scale"}, {".key_norm.weight", ".key_norm.scale"}},
          .diffusers = DiffusersForm{
              .class_names = {"FluxTransformer2DModel"},
              .markers = {"transformer_blocks.0.attn.norm_added_k.weight", "x_embedder.weight",
                          "context_embedder.weight", "time_text_embed.text_embedder.linear_1.weight"},
              .sections = flux_sections(),
              .settings = flux_settings,
              .released_hidden_sizes = {kFluxHiddenSize},
              .single_file_obstacle = flux_obstacle,
          }};
}

}  // namespace ferry::diffusion
