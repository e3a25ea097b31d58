// Gemma 3's tower is SigLIP. Its projector averages squares of patches, normalizes them, and applies one matrix.
#include <cmath>

#include "models/vision/vit.h"

namespace ferry::models::gemma3_tower {
namespace {

// The config counts the tokens of a picture, and the mmproj has the side of the squares that are averaged.
void token_count(TowerKeys& keys, uint64_t patches_per_side) {
  constexpr std::string_view kKey = "mm_tokens_per_image";
  constexpr std::string_view kSquareKey = "projector.scale_factor";
  Hyperparameters& wrapper = keys.wrapper.config();
  const uint64_t square = keys.to_gguf() ? patches_per_side / static_cast<uint64_t>(std::sqrt(wrapper.size(kKey)))
                                         : keys.vision.get_size(kSquareKey, 4);
  if (square == 0 || patches_per_side % square != 0)
    wrapper.refuse(kKey, "the square of a number that divides the patches of a picture's side");
  const uint64_t tokens = (patches_per_side / square) * (patches_per_side / square);
  keys.to_gguf() ? keys.vision.set_count(kSquareKey, square) : wrapper.set_count(kKey, tokens);
  // transformers' model fails if the processor makes room for another number of tokens.
  if (!keys.to_gguf()) keys.processor.config().set_count("image_seq_length", tokens);
}

// llama.cpp resizes each picture to the tower's image_size.
void picture_size(Keys& processor, uint64_t image_size) {
  const Json side = json_integer(static_cast<int64_t>(image_size));
  if (processor.from_gguf()) return processor.config().set("size", json_object({{"height", side}, {"width", side}}));
  const Json* size = processor.config().find("size");
  const auto is_side = [&](std::string_view key) {
    return integer_of(size->items.empty() ? size : size->find(key)) == static_cast<int64_t>(image_size);
  };
  if (size != nullptr && !(is_side("height") && is_side("width"))) {
    inexact(processor, "the image processor's size is {}, and llama.cpp resizes pictures to the image_size, {}",
            printable(size->dump()), image_size);
  }
}

void keys(TowerKeys& keys) {
  Keys& vision = keys.vision;
  const uint64_t image_size = vision.size("image_size", "image_size");
  vit_sizes(keys);
  vision.positive("layer_norm_eps", "attention.layer_norm_epsilon");
  vision.fixed_count("num_channels", 3);
  if (vision.from_gguf()) vision.config().set("vision_use_head", json_flag(false));
  vit_activation(keys);
  token_count(keys, image_size / vision.config().size("patch_size"));
  pixel_normalization(keys);
  resizing(keys, {Resample::kBilinear});
  picture_size(keys.processor, image_size);
  keys.processor.fixed_flag("do_pan_and_scan", false);
}

void siglip(const Module& tower) {
  const Hyperparameters& config = tower.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t patch_size = config.size("patch_size");
  const uint64_t side = config.size("image_size") / patch_size;
  tower.add("embeddings.patch_embedding.weight", "patch_embd.weight", {hidden_size, 3, patch_size, patch_size});
  tower.add("embeddings.patch_embedding.bias", "patch_embd.bias", {hidden_size});
  tower.add("embeddings.position_embedding.weight", "position_embd.weight", {side * side, hidden_size});
  for (const Module& layer : tower.layers("encoder.layers.")) {
    layer.layer_norm("layer_norm1", "ln1", hidden_size);
    for (const std::string_view name : {"q", "k", "v", "out"})
      layer.linear(fmt::format("self_attn.{}_proj", name), fmt::format("attn_{}", name), hidden_size, hidden_size,
                   true);
    layer.layer_norm("layer_norm2", "ln2", hidden_size);
    swappable_mlp(layer.child("mlp."), "fc1", "fc2", true);
  }
  tower.layer_norm("post_layernorm", "post_ln", hidden_size);
  tower.child("head.", "head.").leave_out("");  // Gemma 3 does not use the output of SigLIP's pooling head.
}

void weights(const Module& root, const Tower& tower) {
  const uint64_t hidden_size = root.config().size("hidden_size");
  siglip(root.holder_of("embeddings.patch_embedding.", "vision_tower.vision_model.", "v."));
  const Module projector = root.holder_of("mm_input_projection_weight", "multi_modal_projector.", "mm.");
  projector.norm("mm_soft_emb_norm", "soft_emb_norm", hidden_size, {plus_one()});
  projector.add("mm_input_projection_weight", "input_projection.weight", {hidden_size, tower.projection_dim});
}

}  // namespace

std::vector<TowerFamily> families() {
  return {{.projector_type = "gemma3",
           .model_types = {"gemma3"},
           .vision_types = {"siglip_vision_model"},
           .architectures = {"gemma3"},
           .model_class = "Gemma3ForConditionalGeneration",
           .processor_class = "Gemma3Processor",
           .image_processor_class = "Gemma3ImageProcessor",
           .wrapper = {R"({"mm_tokens_per_image": 256, "image_token_index": 262144})",
                       {{"image_token_id", "image_token_index"},
                        {"boi_token_id", "boi_token_index"},
                        {"eoi_token_id", "eoi_token_index"}}},
           .vision = {R"({"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
               "num_attention_heads": 12, "image_size": 224, "patch_size": 16, "hidden_act": "gelu_pytorch_tanh",
               "layer_norm_eps": 1e-6, "num_channels": 3})"},
           .processor = {R"({"do_normalize": true, "image_mean": 0.5, "image_std": 0.5, "resample": 2})"},
           .tokens = {{"<start_of_image>", "boi_token", "boi_token_id"},
                      {"<end_of_image>", "eoi_token", "eoi_token_id"},
                      {"<image_soft_token>", "image_token", "image_token_id"}},
           .text_body = "language_model.model.",
           .text_root = "language_model.",
           .keys = keys,
           .weights = weights}};
}

}  // namespace ferry::models::gemma3_tower
