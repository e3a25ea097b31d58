// Stable Diffusion 3 and 3.5. Version 3.5 adds norms of queries and keys, and its medium model a second attention.
#include <cmath>

#include "base/fail.h"
#include "models/diffusion/architecture.h"

namespace ferry::diffusion {
namespace {

// The last block only reads the text's stream, so it lacks the layers that would update that stream.
std::vector<Section> sd3_sections() {
  using enum Mapping::Kind;
  using enum Mapping::Presence;
  return {
      {"",
       "",
       {{"pos_embed", {"pos_embed.pos_embed"}, kTensor, kOptional},
        {"x_embedder.proj", {"pos_embed.proj"}},
        {"t_embedder.mlp.0", {"time_text_embed.timestep_embedder.linear_1"}},
        {"t_embedder.mlp.2", {"time_text_embed.timestep_embedder.linear_2"}},
        {"y_embedder.mlp.0", {"time_text_embed.text_embedder.linear_1"}},
        {"y_embedder.mlp.2", {"time_text_embed.text_embedder.linear_2"}},
        {"context_embedder", {"context_embedder"}},
        {"final_layer.adaLN_modulation.1", {"norm_out.linear"}, kSwapped},
        {"final_layer.linear", {"proj_out"}}}},
      {"joint_blocks.",
       "transformer_blocks.",
       {{"x_block.adaLN_modulation.1", {"norm1.linear"}},
        {"x_block.attn.qkv", {"attn.to_q", "attn.to_k", "attn.to_v"}},
        {"x_block.attn.ln_q.weight", {"attn.norm_q.weight"}, kTensor, kOptional},
        {"x_block.attn.ln_k.weight", {"attn.norm_k.weight"}, kTensor, kOptional},
        {"x_block.attn.proj", {"attn.to_out.0"}},
        {"x_block.attn2.qkv", {"attn2.to_q", "attn2.to_k", "attn2.to_v"}, kLayer, kOptional},
        {"x_block.attn2.ln_q.weight", {"attn2.norm_q.weight"}, kTensor, kOptional},
        {"x_block.attn2.ln_k.weight", {"attn2.norm_k.weight"}, kTensor, kOptional},
        {"x_block.attn2.proj", {"attn2.to_out.0"}, kLayer, kOptional},
        {"x_block.mlp.fc1", {"ff.net.0.proj"}},
        {"x_block.mlp.fc2", {"ff.net.2"}},
        {"context_block.adaLN_modulation.1", {"norm1_context.linear"}, kSwappedInLast},
        {"context_block.attn.qkv", {"attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"}},
        {"context_block.attn.ln_q.weight", {"attn.norm_added_q.weight"}, kTensor, kOptional},
        {"context_block.attn.ln_k.weight", {"attn.norm_added_k.weight"}, kTensor, kOptional},
        {"context_block.attn.proj", {"attn.to_add_out"}, kLayer, kNotInLast},
        {"context_block.mlp.fc1", {"ff_context.net.0.proj"}, kLayer, kNotInLast},
        {"context_block.mlp.fc2", {"ff_context.net.2"}, kLayer, kNotInLast}}},
  };
}

// Returns the side of the square grid of positions, or null for a model that computes its positions.
Json sd3_grid_size(const TensorList& tensors) {
  if (tensors.find("pos_embed") == nullptr) return {};
  return json_integer(std::llround(std::sqrt(static_cast<double>(dimension(tensors, "pos_embed", 3, 1)))));
}

Settings sd3_settings(const TensorList& tensors) {
  constexpr std::string_view kPatches = "x_embedder.proj.weight";
  constexpr std::string_view kNorm = "joint_blocks.0.x_block.attn.ln_q.weight";
  const uint64_t hidden_size = dimension(tensors, kPatches, 4, 0);
  const uint64_t patch_size = dimension(tensors, kPatches, 4, 2);
  const uint64_t outputs = dimension(tensors, "final_layer.linear.weight", 2, 0);
  const uint64_t layers = count_blocks(tensors, "joint_blocks.");
  const bool has_norm = tensors.find(kNorm) != nullptr;
  std::vector<uint64_t> dual_layers;
  for (uint64_t i = 0; i < layers; ++i) {
    if (tensors.find(fmt::format("joint_blocks.{}.x_block.attn2.qkv.weight", i)) != nullptr) dual_layers.push_back(i);
  }
  std::vector<Setting> keys = head_settings(hidden_size, has_norm ? dimension(tensors, kNorm, 1, 0) : 64);
  keys.insert(keys.end(), {{"qk_norm", has_norm ? json_text("rms_norm") : Json(), Setting::kAssumed},
                           {"num_layers", json_count(layers)},
                           {"dual_attention_layers", json_counts(dual_layers)},
                           {"in_channels", json_count(dimension(tensors, kPatches, 4, 1))},
                           {"out_channels", json_count(outputs / patch_size / patch_size), Setting::kImplied},
                           {"patch_size", json_count(patch_size)},
                           {"pos_embed_max_size", sd3_grid_size(tensors)},
                           {"sample_size", json_count(128), Setting::kHarmless},
                           {"joint_attention_dim", json_count(dimension(tensors, "context_embedder.weight", 2, 1))},
                           {"caption_projection_dim", json_count(dimension(tensors, "context_embedder.weight", 2, 0))},
                           {"pooled_projection_dim", json_count(dimension(tensors, "y_embedder.mlp.0.weight", 2, 1))}});
  return {"SD3Transformer2DModel", hidden_size, std::move(keys)};
}

std::string_view sd3_obstacle(const TensorList& tensors) {
  return tensors.find("pos_embed") == nullptr ? "it has a stored pos_embed" : "";
}

}  // namespace

Architecture sd3() {
  return {.name = "sd3",
          .markers = {"joint_blocks.0.x_block.attn.qkv.weight"},
          .ends = {"x_embedder.", "final_layer."},
          .unquantized = {"final_layer.", "context_embedder.", "t_embedder.", "y_embedder.", "x_embedder."},
          .diffusers = DiffusersForm{
              .class_names = {"SD3Transformer2DModel"},
              .markers = {"transformer_blocks.0.attn.add_q_proj.weight", "pos_embed.proj.weight",
                          "time_text_embed.text_embedder.linear_1.weight"},
              .sections = sd3_sections(),
              .settings = sd3_settings,
              .released_hidden_sizes = {1536, 2432},
              .single_file_obstacle = sd3_obstacle,
          }};
}

}  // namespace ferry::diffusion
