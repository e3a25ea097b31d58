// The tower of Pixtral and of Mistral 3. Its layers are Llama's, with a RoPE over rows and columns. Mistral 3's
// projector first merges squares of patches.
#include "models/decoder.h"
#include "models/vision/vit.h"

namespace ferry::models::pixtral_tower {
namespace {

constexpr float kEpsilon = 1e-5F;  // transformers has it built in.
constexpr float kRopeBase = 1e4F;  // llama.cpp has it built in.
constexpr std::string_view kBreakToken = "[IMG_BREAK]";

void rope(const Keys& vision) {
  const Hyperparameters& config = vision.config();
  vit_rope(vision, kRopeBase);
  config.require(config.size("hidden_size") / config.size("num_attention_heads") % 4 == 0,
                 "a vision tower whose head size is not a multiple of 4");
}

// The projector takes the output of the last layer.
void feature_layer(TowerKeys& keys) {
  constexpr std::string_view kKey = "vision_feature_layer";
  Hyperparameters& wrapper = keys.wrapper.config();
  if (!keys.to_gguf()) wrapper.set(kKey, json_integer(-1));
  const std::span<const Json> layers = wrapper.list(kKey);
  const int64_t layer = layers.size() == 1 ? integer_of(layers.data()).value_or(0) : 0;
  if (layer != -1 && layer != static_cast<int64_t>(keys.vision.config().layers()))
    inexact(keys.wrapper, "llama.cpp projects the tower's last layer, and the {} names another", kKey);
}

// llama.cpp ends each row of a picture with this token's embedding, which it takes from the mmproj.
void row_break(TowerKeys& keys) {
  constexpr std::string_view kTensor = "v.token_embd.img_break";
  const uint64_t size = keys.tower.projection_dim;
  if (!keys.to_gguf()) return static_cast<void>(keys.vision.get_vector(kTensor, size));
  const Model& model = keys.vision.model();
  const std::optional<uint32_t> id = model.tokenizer ? model.tokenizer->find(kBreakToken) : std::nullopt;
  if (!id) inexact(keys.vision, "the tokenizer has no {}, which ends each row of a picture", kBreakToken);
  keys.vision.set_vector(kTensor,
                         id ? model.embedding().slice({{*id, 1}}).to_vector<float>() : std::vector<float>(size));
}

void processor_keys(TowerKeys& keys, uint64_t merge_size) {
  Keys& processor = keys.processor;
  pixel_normalization(keys);
  resizing(keys, {Resample::kBicubic, Resample::kBilinear});
  processor.fixed("image_break_token", {"[img_break]"});
  processor.fixed("image_end_token", {"[img_end]"});
  if (processor.from_gguf()) {
    const Hyperparameters& vision = keys.vision.config();
    processor.config().set("size", json_object({{"longest_edge", *vision.find("image_size")}}));
    processor.config().set_count("patch_size", vision.size("patch_size"));
    processor.config().set_count("spatial_merge_size", merge_size);
  }
  keys.keep(processor, {"size"});
}

void common_keys(TowerKeys& keys, uint64_t merge_size) {
  Keys& vision = keys.vision;
  vision.size("image_size", "image_size");
  vit_sizes(keys);
  vision.derived_value("attention.layer_norm_epsilon", kEpsilon);
  vision.fixed_count("num_channels", 3);
  vit_activation(keys);
  rope(vision);
  feature_layer(keys);
  keys.keep(keys.wrapper, {"projector_hidden_act"});
  keys.wrapper.fixed("projector_hidden_act", {"gelu", "gelu_pytorch_tanh", "gelu_new", "gelu_fast"});
  keys.wrapper.flag_of_tensor("multimodal_projector_bias", "mm.1.bias");
  row_break(keys);
  processor_keys(keys, merge_size);
}

void mistral3_keys(TowerKeys& keys) {
  common_keys(keys, keys.wrapper.size("spatial_merge_size", "spatial_merge_size", 1));
  // The inputs of the projector's norm are of the order of 1, so any epsilon as small as this has no effect.
  constexpr float kLargestEpsilon = 1e-4F;
  if (const float epsilon = keys.vision.model().config.real("rms_norm_eps"); epsilon > kLargestEpsilon)
    inexact(keys.vision, "the projector's norm takes the rms_norm_eps, {}, and llama.cpp's takes {}", epsilon,
            kEpsilon);
}

void pixtral_keys(TowerKeys& keys) {
  keys.vision.derived("spatial_merge_size", 1);
  common_keys(keys, 1);
  keys.wrapper.fixed("vision_feature_select_strategy", {"full"});
}

void encoder(const Module& tower) {
  const Hyperparameters& config = tower.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t patch_size = config.size("patch_size");
  const Transforms paired = {pair_rope_rows(hidden_size / config.size("num_attention_heads"))};
  tower.add("patch_conv.weight", "patch_embd.weight", {hidden_size, 3, patch_size, patch_size});
  tower.norm("ln_pre", "pre_ln", hidden_size);
  for (const Module& layer : tower.layers("transformer.layers.")) {
    layer.norm("attention_norm", "ln1", hidden_size);
    layer.linear("attention.q_proj", "attn_q", hidden_size, hidden_size, false, paired);
    layer.linear("attention.k_proj", "attn_k", hidden_size, hidden_size, false, paired);
    layer.linear("attention.v_proj", "attn_v", hidden_size, hidden_size);
    layer.linear("attention.o_proj", "attn_out", hidden_size, hidden_size);
    layer.norm("ffn_norm", "ln2", hidden_size);
    gated_mlp(layer.child("feed_forward."), config.size("intermediate_size"));
  }
}

void weights(const Module& root, const Tower& tower) {
  const uint64_t hidden_size = root.config().size("hidden_size");
  const bool has_bias = tower.wrapper.flag("multimodal_projector_bias");
  encoder(root.holder_of("patch_conv.", "vision_tower.", "v."));
  const Module projector = root.holder_of("linear_1.", "multi_modal_projector.", "mm.");
  if (tower.family->keys == mistral3_keys) {
    const uint64_t side = tower.wrapper.size("spatial_merge_size");
    tower.wrapper.require(side <= 1024, "a spatial_merge_size of over 1024");
    projector.norm("norm", "input_norm", hidden_size);
    projector.linear("patch_merger.merging_layer", "patch_merger", hidden_size, hidden_size * side * side);
  }
  projector.linear("linear_1", "1", tower.projection_dim, hidden_size, has_bias);
  projector.linear("linear_2", "2", tower.projection_dim, tower.projection_dim, has_bias);
}

bool merges_patches(const Archive& mmproj) { return mmproj.tensors.find("mm.patch_merger.weight") != nullptr; }

}  // namespace

std::vector<TowerFamily> families() {
  const TowerFamily mistral3{
      .projector_type = "pixtral",
      .model_types = {"mistral3"},
      .vision_types = {"pixtral"},
      .architectures = {"llama", "mistral3"},
      .model_class = "Mistral3ForConditionalGeneration",
      .processor_class = "PixtralProcessor",
      .image_processor_class = "PixtralImageProcessor",
      .wrapper = {R"({"spatial_merge_size": 2, "vision_feature_layer": -1, "projector_hidden_act": "gelu"})",
                  {{"image_token_id", "image_token_index"}}},
      .vision = {R"({"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16,
          "image_size": 1024, "patch_size": 16, "hidden_act": "gelu", "num_channels": 3})"},
      .processor = {R"({"do_normalize": true, "image_mean": [0.48145466, 0.4578275, 0.40821073],
          "image_std": [0.26862954, 0.26130258, 0.27577711], "resample": 3, "image_break_token": "[IMG_BREAK]",
          "image_end_token": "[IMG_END]"})"},
      .tokens = {{.text = "[IMG]", .id_key = "image_token_id"}},
      .text_body = "language_model.model.",
      .text_root = "language_model.",
      .keys = mistral3_keys,
      .weights = weights,
      .takes_mmproj = merges_patches};
  TowerFamily pixtral = mistral3;
  pixtral.model_types = {"llava"};
  pixtral.model_class = "LlavaForConditionalGeneration";
  pixtral.wrapper.defaults = R"({"vision_feature_layer": -2, "vision_feature_select_strategy": "default",
      "projector_hidden_act": "gelu", "multimodal_projector_bias": true})";
  pixtral.keys = pixtral_keys;
  pixtral.takes_mmproj = nullptr;
  return {mistral3, pixtral};
}

}  // namespace ferry::models::pixtral_tower
