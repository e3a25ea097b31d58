// The markers and the lists of precise tensors follow ComfyUI-GGUF's tools/convert.py, and the lists of unquantized
// tensors follow its patch for llama-quantize, tools/lcpp.patch. Both are by city96.
#include <algorithm>
#include <unordered_set>

#include "base/fail.h"
#include "models/diffusion/architecture.h"

namespace ferry::diffusion {

// The first row that matches a file wins. HunyuanVideo may have FLUX's marker, and SDXL has those of SD 1.
const std::vector<Architecture>& all_architectures() {
  constexpr std::string_view kUnetAttention = "input_blocks.4.1.transformer_blocks.0.attn2.to_k.weight";
  static const Names unet_ends = {"time_embed.", "label_emb.", "^input_blocks.0.0.", "^out.2."};
  static const std::vector<Architecture> all = {
      {.name = "hyvid",
       .markers = {"txt_in.individual_token_refiner.blocks.0.norm1.weight", "final_layer.linear.weight"},
       .ends = {"^img_in.proj.weight"},
       .unquantized = {"txt_in.", "img_in.", "time_in.", "vector_in.", "guidance_in.", "final_layer."},
       .precise = {"cond_type_embedding."}},
      flux(),
      sd3(),
      wan(),
      {.name = "aura",
       .markers = {"double_layers.3.modX.1.weight", "init_x_linear.weight", "final_linear.weight"},
       .unquantized = {"t_embedder.", "init_x_linear.", "^modF.1.", "^cond_seq_linear.", "^final_linear."}},
      {.name = "hidream",
       .markers = {"double_stream_blocks.0.block.ff_i.shared_experts.w3.weight", "caption_projection.0.linear.weight"},
       .ends = {"x_embedder.", "final_layer."},
       .unquantized = {"p_embedder.", "t_embedder.", "x_embedder.", "final_layer.", "caption_projection."},
       .precise = {".ff_i.gate.weight"}},
      {.name = "cosmos",
       .markers = {"blocks.0.adaln_modulation_cross_attn.1.weight", "blocks.0.mlp.layer1.weight"},
       .ends = {"x_embedder.", "final_layer."},
       .unquantized = {"p_embedder.", "t_embedder.", "x_embedder.", "final_layer."},
       .precise = {"pos_embedder", "llm_adapter.embed."},
       .ignored = {"_extra_state", "accum_"}},
      {.name = "ltxv",
       .markers = {"patchify_proj.weight", "adaln_single.emb.timestep_embedder.linear_2.weight",
                   "transformer_blocks.0.scale_shift_table"},
       .ends = {"^proj_out."},
       .unquantized = {"adaln_single.", "caption_projection.", "patchify_proj.", "proj_out."},
       .precise = {"scale_shift_table"}},
      {.name = "lumina2",
       .markers = {"context_refiner.0.attention.qkv.weight", "cap_embedder.1.weight"},
       .ends = {"x_embedder.", "final_layer."},
       .unquantized = {"t_embedder.", "x_embedder.", "final_layer.", "cap_embedder.", "context_refiner.",
                       "noise_refiner."}},
      {.name = "sdxl",
       .markers = {kUnetAttention, "out.2.weight", "label_emb.0.0.weight"},
       .unquantized = unet_ends,
       .reshapes = true},
      {.name = "sd1", .markers = {kUnetAttention, "out.2.weight"}, .unquantized = unet_ends, .reshapes = true},
  };
  return all;
}

bool is_listed(const Names& list, std::string_view name) {
  return std::ranges::any_of(list, [&](std::string_view entry) {
    return entry.starts_with('^') ? name.starts_with(entry.substr(1)) : name.find(entry) != std::string_view::npos;
  });
}

uint64_t dimension(const TensorList& tensors, std::string_view name, size_t rank, size_t axis) {
  const Tensor* tensor = tensors.find(name);
  if (tensor == nullptr) fail<FormatError>("the model lacks the tensor {}", quote(name));
  if (tensor->shape().size() != rank || tensor->size() == 0) {
    fail<FormatError>("tensor {} has the shape {}, but must have {} and some values", quote(name),
                      format_shape(tensor->shape()), count_of(rank, "dimension"));
  }
  return tensor->shape()[axis];
}

uint64_t count_blocks(const TensorList& tensors, std::string_view prefix) {
  std::unordered_set<uint64_t> numbers;
  for (const Tensor& tensor : tensors) {
    if (!tensor.name().starts_with(prefix)) continue;
    const std::string_view rest = std::string_view(tensor.name()).substr(prefix.size());
    if (const auto number = parse_number<uint64_t>(rest.substr(0, rest.find('.')))) numbers.insert(*number);
  }
  return numbers.size();
}

Json json_counts(const std::vector<uint64_t>& counts) {
  Json array = json_array();
  for (const uint64_t count : counts) array.items.push_back(json_count(count));
  return array;
}

std::vector<Setting> head_settings(uint64_t hidden_size, uint64_t head_dim) {
  const auto if_it_fits = [&](uint64_t count) {
    return hidden_size % head_dim == 0 ? std::optional(json_count(count)) : std::nullopt;
  };
  return {{"num_attention_heads", if_it_fits(hidden_size / head_dim), Setting::kAssumed},
          {"attention_head_dim", if_it_fits(head_dim), Setting::kAssumed}};
}

}  // namespace ferry::diffusion
