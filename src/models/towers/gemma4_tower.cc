// Gemma 4's tower takes a picture of any shape. Its layers resemble those of the language model, with RoPE over both
// axes. The projector averages squares of patches, normalizes them, and applies one matrix.
//
// llama.cpp's build 9222 normalizes after that matrix, and later builds before it, as transformers does. Both read the
// same file, and no choice of weights makes up for the difference, which is a factor for each token.
#include "models/towers/gemma4_tower.h"

#include "base/names.h"
#include "models/vision/files.h"
#include "models/vision/vit.h"
#include "tensor/rearranged.h"
#include "tensor/values.h"

namespace ferry::models::gemma4_tower {
namespace {

constexpr uint64_t kUsualTokens = 280;  // The most tokens that llama.cpp gives a picture, unless it is told otherwise.

bool has_per_layer_embeddings(const Model& model) { return model.config.count("hidden_size_per_layer_input") != 0; }

// llama.cpp divides hidden_size among the heads, and gives each its own keys and values. So the mmproj repeats those
// that several heads share.
void head_keys(TowerKeys& keys) {
  constexpr uint64_t kMostHeads = 1024;
  Keys& vision = keys.vision;
  Hyperparameters& config = vision.config();
  const uint64_t heads = config.size("num_attention_heads");
  const uint64_t head_dim = config.size("hidden_size") / heads;
  if (vision.from_gguf()) {
    config.set_count("head_dim", head_dim);
    config.set_count("num_key_value_heads", heads);
    vision.derived("attention.head_count_kv", heads);
  }
  vision.fixed_count("head_dim", head_dim);
  keys.keep(vision, {"num_key_value_heads"});
  config.require(heads <= kMostHeads, "a vision tower with too many heads");
  config.require(heads % config.size("num_key_value_heads") == 0,
                 "a vision tower whose num_key_value_heads does not divide its heads");
  config.require(config.size("head_dim") % 4 == 0, "a vision tower whose head_dim is not a multiple of 4");
}

// llama.cpp has the base of the RoPE built in.
void position_keys(Keys& keys) {
  constexpr float kTheta = 100;
  Hyperparameters& config = keys.config();
  if (keys.from_gguf()) {
    const Tensor* tables = keys.find_tensor("v.position_embd.weight");
    if (tables != nullptr && tables->shape().size() == 3)
      config.set_count("position_embedding_size", tables->shape()[1]);
    return config.set("rope_parameters",
                      json_object({{"rope_theta", json_real(kTheta)}, {"rope_type", json_text("default")}}));
  }
  vit_rope(keys, kTheta);
}

// llama.cpp's converter names no activation, although its models have GELU. Build 9222 then takes the quick GELU.
void activation(TowerKeys& keys) {
  constexpr std::string_view kKey = "hidden_activation";
  const Metadata& metadata = keys.vision.metadata();
  if (keys.to_gguf() || metadata.find(kKeptSettingsKey) != nullptr || metadata.get<bool>("clip.use_silu") == true) {
    vit_activation(keys, kKey);
  } else {
    keys.tower.config.set(kKey, json_text("gelu_pytorch_tanh"));
  }
}

// Both runtimes choose the number of a picture's tokens when they run, but llama.cpp takes no default from the mmproj.
void token_budget(TowerKeys& keys) {
  Hyperparameters& processor = keys.processor.config();
  if (!keys.to_gguf()) processor.set_count("max_soft_tokens", kUsualTokens);
  keys.keep(keys.processor, {"max_soft_tokens", "image_seq_length"});
  keys.keep(keys.vision, {"default_output_length"});
  keys.keep(keys.wrapper, {"vision_soft_tokens_per_image"});
  const uint64_t tokens = processor.size("max_soft_tokens");
  if (keys.to_gguf() && tokens != kUsualTokens) {
    inexact(keys.vision,
            "the processor's max_soft_tokens is {0}, which no mmproj can say, so llama.cpp gives a picture up to {2} "
            "tokens unless it runs with --image-min-tokens {1} --image-max-tokens {0}",
            tokens, tokens * 9 / 10, kUsualTokens);
  }
}

void processor_keys(TowerKeys& keys) {
  Hyperparameters& processor = keys.processor.config();
  pixel_normalization(keys);
  if (!keys.to_gguf()) {
    const bool is_plain = keys.vision.get<std::vector<float>>("image_mean") == std::vector<float>(3, 0) &&
                          keys.vision.get<std::vector<float>>("image_std") == std::vector<float>(3, 1);
    processor.set("do_normalize", json_flag(!is_plain));
  }
  resizing(keys, {Resample::kBicubic, Resample::kBilinear});
  for (const std::string_view key : {"patch_size", "pooling_kernel_size"})
    keys.processor.fixed_count(key, keys.tower.config.size(key));
  token_budget(keys);
  keys.keep(keys.processor, {"feature_extractor", kVideoProcessor, "audio_seq_length", "audio_ms_per_token"});
}

// Maps the settings of the language model that matter only for pictures. Of the released models, those without
// embeddings for each layer let a picture's tokens attend to each other.
void language_model_keys(TowerKeys& keys) {
  constexpr std::string_view kKey = "use_bidirectional_attention";
  Model& model = keys.vision.model();
  if (!keys.to_gguf()) {
    if (flag_of(keys.kept.find(kKey)).value_or(!has_per_layer_embeddings(model)))
      model.config.set(kKey, json_text("vision"));
    return;
  }
  keys.kept.set(kKey, json_flag(text_of(model.config.find(kKey)) == "vision"));
  // A picture's tokens take the padding token's embeddings for each layer, which llama.cpp expects in the first row.
  if (has_per_layer_embeddings(model)) keys.vision.with(model.config).fixed_count("pad_token_id", 0);
}

// llama.cpp clips a layer's input in place, so all layers that share the input get the tightest of their bounds.
void check_shared_bounds(const Keys& keys) {
  constexpr std::pair<std::string_view, std::string_view> kShared[] = {{".k_proj.input_", ".q_proj.input_"},
                                                                       {".v_proj.input_", ".q_proj.input_"},
                                                                       {".up_proj.input_", ".gate_proj.input_"}};
  const TensorList& tensors = keys.model().tower_tensors;
  for (const Tensor& bound : tensors) {
    for (const auto& [own, other] : kShared) {
      const Tensor* first = tensors.find(replace_all(bound.name(), own, other));
      if (first != nullptr && first != &bound && !same_values(*first, bound))
        return inexact(keys, "{} differs from {}, and llama.cpp applies both", quote(bound.name()),
                       quote(first->name()));
    }
  }
}

void keys(TowerKeys& keys) {
  Keys& vision = keys.vision;
  // llama.cpp needs an image_size, and does not use it. Its converter names the type under the tower's own prefix.
  vision.ignore({"image_size", "projector_type"});
  if (vision.to_gguf()) {
    vision.set_count("image_size", 224);
    vision.set("projector_type", std::string(keys.tower.family->projector_type));
  }
  vit_sizes(keys);
  head_keys(keys);
  position_keys(vision);
  activation(keys);
  vision.positive("rms_norm_eps", "attention.layer_norm_epsilon");
  vision.size("pooling_kernel_size", "projector.scale_factor", 3);
  vision.flag_of_tensor("use_clipped_linears", "v.blk.0.attn_q.input_min");
  check_shared_bounds(vision);
  vision.flag_of_tensor("standardize", "v.std_bias");
  processor_keys(keys);
  language_model_keys(keys);
  audio_keys(keys);
  keys.keep(keys.wrapper, {"eoa_token_id"});
}

// Gives each of `heads` heads a copy of the rows of its key-value head.
Transforms for_each_head(uint64_t heads, uint64_t kv_heads, uint64_t head_dim, uint64_t columns) {
  if (heads == kv_heads) return {};
  const auto repeat = [copies = heads / kv_heads](const Tensors& tensors) {
    return Tensors{concatenated(Tensors(copies, tensors[0]), 1)};
  };
  const auto take_first = [kv_heads](const Tensors& tensors, std::span<const Shape> /*shapes*/) {
    return Tensors{tensors[0].slice({{0, kv_heads}, {0, 1}})};
  };
  return {reshape({kv_heads, 1, head_dim, columns}), {repeat, take_first}, reshape({heads * head_dim, columns})};
}

void attention_weights(const Module& module, bool is_clipped) {
  const Hyperparameters& config = module.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t heads = config.size("num_attention_heads");
  const uint64_t kv_heads = config.size("num_key_value_heads");
  const uint64_t head_dim = config.size("head_dim");
  const Transforms repeat = for_each_head(heads, kv_heads, head_dim, hidden_size);
  clippable_linear(module, "q_proj", "attn_q", {heads * head_dim, hidden_size}, is_clipped);
  clippable_linear(module, "k_proj", "attn_k", {kv_heads * head_dim, hidden_size}, is_clipped, repeat);
  clippable_linear(module, "v_proj", "attn_v", {kv_heads * head_dim, hidden_size}, is_clipped, repeat);
  clippable_linear(module, "o_proj", "attn_out", {hidden_size, heads * head_dim}, is_clipped);
  module.norm("q_norm", "attn_q_norm", head_dim);
  module.norm("k_norm", "attn_k_norm", head_dim);
}

void layer_weights(const Module& layer) {
  const Hyperparameters& config = layer.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t intermediate_size = config.size("intermediate_size");
  const bool is_clipped = config.flag("use_clipped_linears");
  layer.norm("input_layernorm", "ln1", hidden_size);
  attention_weights(layer.child("self_attn."), is_clipped);
  layer.norm("post_attention_layernorm", "attn_post_norm", hidden_size);
  layer.norm("pre_feedforward_layernorm", "ln2", hidden_size);
  clippable_linear(layer, "mlp.gate_proj", "ffn_gate", {intermediate_size, hidden_size}, is_clipped);
  clippable_linear(layer, "mlp.up_proj", "ffn_up", {intermediate_size, hidden_size}, is_clipped);
  clippable_linear(layer, "mlp.down_proj", "ffn_down", {hidden_size, intermediate_size}, is_clipped);
  layer.norm("post_feedforward_layernorm", "ffn_post_norm", hidden_size);
}

void weights(const Module& root, const Tower& tower) {
  const Hyperparameters& config = root.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t side = config.size("patch_size");
  const Module vit = root.holder_of("patch_embedder.", "model.vision_tower.", "v.");
  // transformers has the channels of a pixel together, and llama.cpp's convolution has a plane for each channel.
  vit.add("patch_embedder.input_proj.weight", "patch_embd.weight", {hidden_size, 3 * side * side},
          {reshape({hidden_size, side * side, 3}), transpose(), reshape({hidden_size, 3, side, side})});
  vit.add("patch_embedder.position_embedding_table", "position_embd.weight",
          {2, config.size("position_embedding_size"), hidden_size});
  for (const Module& layer : vit.layers("encoder.layers.")) layer_weights(layer);
  if (config.flag("standardize")) {
    vit.add("std_bias", "std_bias", {hidden_size});
    vit.add("std_scale", "std_scale", {hidden_size});
  }
  root.holder_of("embed_vision.", "model.")
      .linear("embed_vision.embedding_projection", "mm.input_projection", tower.projection_dim, hidden_size);
  audio_weights(root, tower);
}

// transformers' processor needs settings for sound and for video too, each with the name of its class.
Json processor_file(const Tower& tower) {
  const TowerFamily& family = *tower.family;
  Json image = json_object({{"image_processor_type", json_text(family.image_processor_class)}});
  Json video = json_object({{"video_processor_type", json_text("Gemma4VideoProcessor")}});
  for (const std::string_view key : {"patch_size", "pooling_kernel_size"}) video.set(key, *tower.config.find(key));
  Json file = json_object(
      {{"processor_class", json_text(family.processor_class)},
       {"feature_extractor", json_object({{"feature_extractor_type", json_text("Gemma4AudioFeatureExtractor")}})},
       {kVideoProcessor, video}});
  for (const Json& setting : tower.processor.stated().items) {
    const bool is_outer = file.find(setting.key) != nullptr || setting.key.starts_with("audio_");
    if (is_outer || setting.key == "image_seq_length") file.set(setting.key, setting);
    if (!is_outer) image.set(setting.key, setting);
  }
  file.set("image_processor", std::move(image));
  return file;
}

void finish_folder(const Tower& tower, Archive& folder, Json& config) {
  std::erase_if(folder.attachments,
                [](const Attachment& file) { return file.name == kProcessorFile || file.name == kImageProcessorFile; });
  folder.attachments.push_back(json_attachment(kProcessorFile, processor_file(tower)));
  // transformers looks a picture's tokens up as the padding token, which must be the one that llama.cpp takes.
  Json text = *config.find("text_config");
  if (!integer_of(text.find("pad_token_id")) || integer_of(text.find("hidden_size_per_layer_input")) != 0)
    text.set("pad_token_id", json_integer(0));
  config.set("text_config", std::move(text));
}

void refuse_unified(TowerKeys& keys) {
  fail<UnsupportedError>(
      "{}: the unified Gemma 4 has the projector type gemma4uv, which llama.cpp's build 9222 cannot run, so "
      "tensorferry does not translate it; leave out --mmproj",
      printable(keys.vision.context().where));
}

}  // namespace

void clippable_linear(const Module& parent, std::string_view folder, std::string_view gguf, Shape shape,
                      bool is_clipped, Transforms transforms) {
  const Module module = parent.child(fmt::format("{}.", folder), fmt::format("{}.", gguf));
  module.add("linear.weight", "weight", std::move(shape), std::move(transforms));
  if (!is_clipped) return;
  for (const std::string_view bound : {"input_min", "input_max", "output_min", "output_max"})
    module.add(bound, bound, {}, {reshape({1})});
}

std::vector<TowerFamily> families() {
  return {{.projector_type = "gemma4v",
           .model_types = {"gemma4"},
           .vision_types = {"gemma4_vision"},
           .architectures = {"gemma4"},
           .model_class = "Gemma4ForConditionalGeneration",
           .processor_class = "Gemma4Processor",
           .image_processor_class = "Gemma4ImageProcessor",
           .wrapper = {},
           .vision = {R"({"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16,
               "num_attention_heads": 12, "num_key_value_heads": 12, "head_dim": 64, "rms_norm_eps": 1e-6,
               "hidden_activation": "gelu_pytorch_tanh", "pooling_kernel_size": 3, "patch_size": 16,
               "position_embedding_size": 10240})"},
           .processor = {R"({"image_mean": 0, "image_std": 1, "resample": 3, "max_soft_tokens": 280})"},
           .tokens = {{"<|image>", "boi_token", "boi_token_id"},
                      {"<image|>", "eoi_token", "eoi_token_id"},
                      {"<|image|>", "image_token", "image_token_id"},
                      {"<|audio>", "boa_token", "boa_token_id"},
                      {"<audio|>", "eoa_token", "eoa_token_index"},
                      {"<|audio|>", "audio_token", "audio_token_id"},
                      {"<|video|>", "", "video_token_id"}},
           .keys = keys,
           .weights = weights,
           .finish_folder = finish_folder},
          {.projector_type = "gemma4uv",
           .model_types = {"gemma4_unified"},
           .vision_types = {"gemma4_unified_vision"},
           .architectures = {"gemma4"},
           .model_class = {},
           .processor_class = {},
           .image_processor_class = {},
           .wrapper = {},
           .vision = {},
           .processor = {},
           .keys = refuse_unified,
           .weights = nullptr}};
}

}  // namespace ferry::models::gemma4_tower
