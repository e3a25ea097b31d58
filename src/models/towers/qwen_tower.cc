// The towers of Qwen2-VL, Qwen2.5-VL, Qwen3-VL and Qwen3.5 take a picture of any size, with a RoPE over its rows and
// columns. Their patch embedding spans two frames of a video, and a merger makes one token of each 2x2 patches.
//
// Qwen2.5-VL has RMS norms, a gated MLP, and attention within windows. Qwen3-VL goes back to Qwen2-VL's layers, and
// adds learned position embeddings and DeepStack. Qwen3.5 has Qwen3-VL's tower without DeepStack.
#include <algorithm>
#include <cmath>

#include "models/families/qwen_multimodal.h"
#include "models/rope.h"
#include "models/vision/files.h"
#include "models/vision/vit.h"
#include "models/windows.h"

namespace ferry::models::qwen_tower {
namespace {

constexpr uint64_t kFrames = 2;
constexpr uint64_t kMergeSize = 2;
constexpr uint64_t kMergedPatches = kMergeSize * kMergeSize;
constexpr std::string_view kDeepStackIndexes = "deepstack_visual_indexes";

Json json_count(uint64_t count) { return json_integer(static_cast<int64_t>(count)); }

// ---- Keys

// Maps a size that llama.cpp's graph has built in. With another value, the tensors would not fit that graph.
void built_in_size(Keys& vision, std::string_view key, uint64_t value) {
  if (vision.from_gguf()) return vision.config().set_count(key, value);
  if (vision.config().size(key) == value) return;
  fail<UnsupportedError>("{}: the vision tower's {} is {}, and llama.cpp needs {}", printable(vision.context().where),
                         key, vision.config().size(key), value);
}

// llama.cpp takes the MLP's size from its matrices, and other converters have written 0 or another size as the key.
void mlp_size(Keys& vision) {
  const Tensor* matrix = vision.find_tensor("v.blk.0.ffn_up.weight");
  if (matrix == nullptr) {
    vision.size("intermediate_size", "feed_forward_length");
  } else {
    vision.ignore({"feed_forward_length"});
    vision.config().set_count("intermediate_size", matrix->size() / vision.config().size("hidden_size"));
  }
}

void sizes(TowerKeys& keys) {
  Keys& vision = keys.vision;
  vision.size("patch_size", "patch_size");
  const uint64_t hidden_size = vision.size("hidden_size", "embedding_length");
  mlp_size(vision);
  vision.size("num_hidden_layers", "block_count");
  const uint64_t heads = vision.size("num_attention_heads", "attention.head_count");
  vision.config().require(hidden_size % (4 * heads) == 0, "a vision tower whose head size is no multiple of 4");
  built_in_size(vision, "in_channels", 3);
  built_in_size(vision, "temporal_patch_size", kFrames);
  built_in_size(vision, "spatial_merge_size", kMergeSize);
  if (!keys.to_gguf()) vision.derived("spatial_merge_size", kMergeSize);
}

// transformers has the epsilon built in. llama.cpp's converter writes the text model's instead, which may be larger.
void norm_epsilon(Keys& vision) {
  constexpr std::string_view kKey = "attention.layer_norm_epsilon";
  constexpr float kEpsilon = 1e-6F;
  constexpr float kNegligible = 1e-5F;
  if (vision.to_gguf()) return vision.set(kKey, kEpsilon);
  if (const float stored = vision.get<float>(kKey).value_or(kEpsilon); !(stored >= 0 && stored <= kNegligible))
    inexact(vision, "transformers takes {} for {}, which is {}", kEpsilon, quote(vision.full_name(kKey)), stored);
}

// llama.cpp has its own limits on a picture's tokens, which its users change with --image-min-tokens and
// --image-max-tokens. So the processor's limits on the pixels are only kept for the way back.
void pixel_limits(TowerKeys& keys, uint64_t patch_size) {
  constexpr uint64_t kFewestTokens = 8;
  constexpr uint64_t kMostTokens = 4096;
  Keys& processor = keys.processor;
  if (processor.from_gguf()) {
    const auto limit = [&](std::string_view key, uint64_t tokens) {
      const uint64_t stored = processor.get<uint32_t>(key).value_or(0);
      return json_count(stored != 0 ? stored : tokens * kMergedPatches * patch_size * patch_size);
    };
    processor.config().set("size", json_object({{"shortest_edge", limit("image_min_pixels", kFewestTokens)},
                                                {"longest_edge", limit("image_max_pixels", kMostTokens)}}));
  }
  keys.keep(processor, {"size", "min_pixels", "max_pixels"});
}

// The processor's class has Qwen2-VL's settings as its defaults. They do not fit Qwen3-VL's patches, so a folder of
// such a model that states no patch_size gets the released settings.
void add_processor_defaults(Hyperparameters& processor, uint64_t patch_size) {
  constexpr std::string_view kQwen2 = R"({"image_mean": [0.48145466, 0.4578275, 0.40821073],
      "image_std": [0.26862954, 0.26130258, 0.27577711]})";
  constexpr std::string_view kQwen3 = R"({"image_mean": 0.5, "image_std": 0.5})";
  const bool is_qwen3 = patch_size == 16 && !processor.has("patch_size");
  const Json defaults = parse_json(is_qwen3 ? kQwen3 : kQwen2, "the defaults", {});
  for (const Json& member : defaults.items) {
    if (!processor.has(member.key)) processor.set(member.key, member);
  }
}

void image_processor(TowerKeys& keys) {
  Keys& processor = keys.processor;
  const uint64_t patch_size = keys.vision.config().size("patch_size");
  if (keys.to_gguf()) add_processor_defaults(processor.config(), patch_size);
  processor.fixed_count("patch_size", patch_size);
  processor.fixed_count("temporal_patch_size", kFrames);
  processor.fixed_count("merge_size", kMergeSize);
  pixel_normalization(keys);
  // llama.cpp's filter is bilinear, and the released models' is bicubic.
  resizing(keys, {Resample::kBilinear, Resample::kBicubic});
  pixel_limits(keys, patch_size);
  keys.keep(processor, {kVideoProcessor});  // llama.cpp takes no videos.
}

void common_keys(TowerKeys& keys) {
  sizes(keys);
  vit_activation(keys);
  norm_epsilon(keys.vision);
  vit_rope(keys.vision, Rope().theta);
  image_processor(keys);
  if (!keys.to_gguf()) keys.vision.config().set_count("out_hidden_size", keys.tower.projection_dim);
}

// llama.cpp needs this key in each mmproj, but pictures keep their own sizes in these towers.
void nominal_image_size(Keys& vision, uint64_t size) {
  vision.to_gguf() ? vision.set_count("image_size", size) : vision.ignore({"image_size"});
}

// A text model of qwen_vl.cc takes its multimodal form in a new folder only if it is told so.
void join_text_model(TowerKeys& keys) {
  if (!keys.to_gguf()) keys.vision.model().config.set(qwen::kHasTower, json_flag(true));
}

// Qwen2-VL's hidden_size is that of the merger's output. Here the sizes get the keys of its successors, and
// `finish_qwen2` gives them their own again.
void qwen2_keys(TowerKeys& keys) {
  Hyperparameters& config = keys.vision.config();
  if (keys.to_gguf()) {
    const uint64_t embed_dim = config.size("embed_dim");
    const double intermediate_size = static_cast<double>(embed_dim) * config.positive("mlp_ratio");
    config.set_count("hidden_size", embed_dim);
    config.set_count("intermediate_size", static_cast<uint64_t>(std::min<double>(intermediate_size, UINT32_MAX)));
  }
  common_keys(keys);
  nominal_image_size(keys.vision, 560);
  join_text_model(keys);
}

constexpr std::string_view kFullLayers = "fullatt_block_indexes";
constexpr std::string_view kPeriodKey = "n_wa_pattern";
constexpr uint64_t kWindowPixels = 112;

// llama.cpp gives every nth layer full attention. An n of 0 means that no layer has windows.
void windows_to_gguf(Keys& vision) {
  const Hyperparameters& config = vision.config();
  std::vector<bool> has_windows(config.layers(), true);
  for (const Json& item : config.list(kFullLayers)) {
    const std::optional<int64_t> layer = integer_of(&item);
    if (!layer) config.refuse(kFullLayers, "a list of layers");
    if (static_cast<uint64_t>(*layer) < has_windows.size()) has_windows[static_cast<size_t>(*layer)] = false;
  }
  const std::optional<uint64_t> period = period_of(has_windows);
  if (!period)
    inexact(vision, "llama.cpp gives full attention to every nth layer of the tower, and its {} are others",
            kFullLayers);
  vision.set_count(kPeriodKey, period.value_or(1) == 1 ? 0 : *period);
  const uint64_t token_side = kMergeSize * config.size("patch_size");
  const uint64_t window_size = config.size("window_size");
  config.require(window_size >= token_side, "a window_size that is less than two patches");
  if (period.value_or(1) != 1 && window_size / token_side != kWindowPixels / token_side)
    inexact(vision, "the vision tower's window_size is {}, and llama.cpp takes {}", window_size, kWindowPixels);
}

void windows_from_gguf(Keys& vision) {
  Hyperparameters& config = vision.config();
  const std::optional<uint32_t> period = vision.get<uint32_t>(kPeriodKey);
  if (!period) fail<FormatError>("metadata key {} is missing", quote(vision.full_name(kPeriodKey)));
  const uint64_t step = std::max(*period, 1U);
  Json layers = json_array();
  for (uint64_t layer = step - 1; layer < config.layers(); layer += step) layers.items.push_back(json_count(layer));
  config.set(kFullLayers, std::move(layers));
  config.set_count("window_size", kWindowPixels);
  vision.derived("window_size", kWindowPixels);
  config.set_count("tokens_per_second", 2);  // It is for videos, and this is the released models' value.
}

void qwen2_5_keys(TowerKeys& keys) {
  common_keys(keys);
  nominal_image_size(keys.vision, 560);
  keys.to_gguf() ? windows_to_gguf(keys.vision) : windows_from_gguf(keys.vision);
  keys.keep(keys.vision, {"window_size", "tokens_per_second"});
  join_text_model(keys);
}

void position_embeddings(Keys& vision) {
  constexpr std::string_view kKey = "num_position_embeddings";
  Hyperparameters& config = vision.config();
  if (const Tensor* table = vision.find_tensor("v.position_embd.weight"))
    config.set_count(kKey, table->size() / config.size("hidden_size"));
  const auto side = static_cast<uint64_t>(std::sqrt(config.size(kKey)));
  if (side * side != config.size(kKey)) config.refuse(kKey, "a square number");
  nominal_image_size(vision, side * config.size("patch_size"));
}

// llama.cpp finds the layers for DeepStack by their tensors, and ignores the key that lists them.
void deepstack_layers(Keys& vision) {
  constexpr std::string_view kKey = "is_deepstack_layers";
  Hyperparameters& config = vision.config();
  std::vector<bool> flags(config.layers());
  if (vision.to_gguf()) {
    for (const auto& [layer, merger] : qwen::deepstack_mergers(config.all())) flags[layer] = true;
    return vision.set(kKey, std::move(flags));
  }
  vision.ignore({kKey});
  Json layers = json_array();
  for (uint64_t layer = 0; layer < flags.size(); ++layer) {
    if (vision.find_tensor(fmt::format("v.deepstack.{}.fc1.weight", layer)) != nullptr)
      layers.items.push_back(json_count(layer));
  }
  config.set(kDeepStackIndexes, std::move(layers));
}

void check_deepstack_count(const Keys& vision) {
  const Model& model = vision.model();
  const std::string key = fmt::format("{}.{}", model.family->architecture, qwen::kDeepStackKey);
  const uint64_t taken = model.keys.get<uint32_t>(key).value_or(0);
  const uint64_t given = qwen::deepstack_mergers(vision.config().all()).size();
  if (taken == given) return;
  const std::string where = printable(vision.context().where);
  if (vision.from_gguf())
    fail<FormatError>("{}: the tower has {} layers for DeepStack, and the model's {} is {}", where, given, key, taken);
  fail<UnsupportedError>("{}: llama.cpp aborts unless the {} are fewer than the text model's layers", where,
                         kDeepStackIndexes);
}

void qwen3_tower_keys(TowerKeys& keys) {
  common_keys(keys);
  keys.vision.derived("spatial_merge_size", kMergeSize);
  position_embeddings(keys.vision);
  deepstack_layers(keys.vision);
  check_deepstack_count(keys.vision);
  qwen::check_picture_positions(keys.vision);
}

void qwen3_keys(TowerKeys& keys) {
  qwen3_tower_keys(keys);
  join_text_model(keys);
}

void qwen3_5_keys(TowerKeys& keys) {
  keys.vision.config().set(kDeepStackIndexes, json_array());  // transformers ignores the key in this model.
  qwen3_tower_keys(keys);
}

// ---- Weights

// Adds the patch embedding's matrix, which GGUF has as one for each frame, and returns the module of the whole tower.
Module visual_with_patch_embedding(const Module& root, std::string_view usual_prefix) {
  const uint64_t hidden_size = root.config().size("hidden_size");
  const uint64_t side = root.config().size("patch_size");
  Module visual = root.holder_of("patch_embed.proj.", usual_prefix);
  const std::vector<std::string> frames = {"v.patch_embd.weight", "v.patch_embd.weight.1"};
  const Transform as_kernel = reshape({hidden_size, 3, side, side});
  if (root.in_folder("vision_tower.patch_embed.proj.weight")) {  // MLX uses this name, and has the channels last.
    visual.add_group({{"patch_embed.proj.weight", {hidden_size, kFrames, side, side, 3}}}, frames,
                     {split(1, {1, 1}), reshape({hidden_size, side * side, 3}), transpose(), as_kernel});
  } else {
    visual.add_group({{"patch_embed.proj.weight", {hidden_size, 3, kFrames, side, side}}}, frames,
                     {split(2, {1, 1}), as_kernel});
  }
  return visual;
}

std::vector<Module> blocks_of(const Module& visual) { return visual.child("", "v.").layers("blocks."); }

void split_attention(const Module& block) {
  const uint64_t size = block.config().size("hidden_size");
  const Transforms thirds = {split(0, {size, size, size})};
  block.add_group({{"attn.qkv.weight", {3 * size, size}}}, {"attn_q.weight", "attn_k.weight", "attn_v.weight"}, thirds);
  block.add_group({{"attn.qkv.bias", {3 * size}}}, {"attn_q.bias", "attn_k.bias", "attn_v.bias"}, thirds);
  block.linear("attn.proj", "attn_out", size, size, true);
}

using NamePair = std::pair<std::string_view, std::string_view>;

void merger_mlp(const Module& merger, NamePair folder, NamePair gguf, const Tower& tower) {
  const uint64_t size = kMergedPatches * merger.config().size("hidden_size");
  merger.linear(folder.first, gguf.first, size, size, true);
  merger.linear(folder.second, gguf.second, tower.projection_dim, size, true);
}

void qwen2_weights(const Module& root, const Tower& tower) {
  const uint64_t hidden_size = root.config().size("hidden_size");
  const Module visual = visual_with_patch_embedding(root, "visual.");
  for (const Module& block : blocks_of(visual)) {
    block.layer_norm("norm1", "ln1", hidden_size);
    split_attention(block);
    block.layer_norm("norm2", "ln2", hidden_size);
    swappable_mlp(block.child("mlp."), "fc1", "fc2", true);
  }
  visual.layer_norm("merger.ln_q", "v.post_ln", hidden_size);
  merger_mlp(visual.child("merger."), {"mlp.0", "mlp.2"}, {"mm.0", "mm.2"}, tower);
}

void qwen2_5_weights(const Module& root, const Tower& tower) {
  const uint64_t hidden_size = root.config().size("hidden_size");
  const Module visual = visual_with_patch_embedding(root, "visual.");
  for (const Module& block : blocks_of(visual)) {
    block.norm("norm1", "ln1", hidden_size);
    split_attention(block);
    block.norm("norm2", "ln2", hidden_size);
    block.linear("mlp.gate_proj", "ffn_gate", root.config().size("intermediate_size"), hidden_size, true);
    swappable_mlp(block.child("mlp."), "up_proj", "down_proj", true);
  }
  visual.norm("merger.ln_q", "v.post_ln", hidden_size);
  merger_mlp(visual.child("merger."), {"mlp.0", "mlp.2"}, {"mm.0", "mm.2"}, tower);
}

// A folder numbers these mergers by their place in the config's list, and GGUF by the layer that they follow.
void deepstack_weights(const Module& visual, const Tower& tower) {
  const Hyperparameters& config = visual.config();
  const std::map<uint64_t, uint64_t> mergers = qwen::deepstack_mergers(config.all());
  const Module all = visual.child("deepstack_merger_list.", "v.deepstack.");
  for (const auto& [layer, index] : mergers) {
    const Module merger = all.child(fmt::format("{}.", index), fmt::format("{}.", layer));
    merger.layer_norm("norm", "norm", kMergedPatches * config.size("hidden_size"));
    merger_mlp(merger, {"linear_fc1", "linear_fc2"}, {"fc1", "fc2"}, tower);
  }
  if (mergers.size() < config.list(kDeepStackIndexes).size())
    all.leave_out("the mergers for DeepStack that follow no layer of the tower are left out");
}

void qwen3_weights(const Module& root, const Tower& tower) {
  const Hyperparameters& config = root.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t intermediate_size = config.size("intermediate_size");
  const Module visual = visual_with_patch_embedding(root, "model.visual.");
  visual.add("patch_embed.proj.bias", "v.patch_embd.bias", {hidden_size});
  visual.add("pos_embed.weight", "v.position_embd.weight", {config.size("num_position_embeddings"), hidden_size});
  for (const Module& block : blocks_of(visual)) {
    block.layer_norm("norm1", "ln1", hidden_size);
    block.linear("attn.qkv", "attn_qkv", 3 * hidden_size, hidden_size, true);
    block.linear("attn.proj", "attn_out", hidden_size, hidden_size, true);
    block.layer_norm("norm2", "ln2", hidden_size);
    block.linear("mlp.linear_fc1", "ffn_up", intermediate_size, hidden_size, true);
    block.linear("mlp.linear_fc2", "ffn_down", hidden_size, intermediate_size, true);
  }
  visual.layer_norm("merger.norm", "v.post_ln", hidden_size);
  merger_mlp(visual.child("merger."), {"linear_fc1", "linear_fc2"}, {"mm.0", "mm.2"}, tower);
  deepstack_weights(visual, tower);
}

// ---- The new folder

Json take_member(Json& object, std::string_view key) {
  Json value = *object.find(key);
  std::erase_if(object.items, [&](const Json& member) { return member.key == key; });
  return value;
}

// Without a file of its own, transformers gives a model Qwen2-VL's video processor with the settings for pictures.
void add_video_processor(Archive& folder, const Json& settings) {
  folder.attachments.push_back(json_attachment(kVideoProcessorFile, settings));
}

// The released configs have the text model's keys at the top level, where every version of transformers reads them.
void finish_qwen2_5(const Tower& tower, Archive& folder, Json& config) {
  const Json text_config = take_member(config, "text_config");
  for (const Json& member : text_config.items) {
    if (member.key != "model_type") config.set(member.key, member);
  }
  if (const Json* settings = tower.processor.find(kVideoProcessor)) add_video_processor(folder, *settings);
}

void finish_qwen2(const Tower& tower, Archive& folder, Json& config) {
  finish_qwen2_5(tower, folder, config);
  const uint64_t embed_dim = tower.config.size("hidden_size");
  const uint64_t intermediate_size = tower.config.size("intermediate_size");
  if (intermediate_size % embed_dim != 0)
    fail<UnsupportedError>("transformers needs a whole mlp_ratio, and the tower's is {}/{}", intermediate_size,
                           embed_dim);
  Json vision = *config.find("vision_config");
  vision.set("embed_dim", json_count(embed_dim));
  vision.set("hidden_size", take_member(vision, "out_hidden_size"));
  take_member(vision, "intermediate_size");
  vision.set("mlp_ratio", json_count(intermediate_size / embed_dim));
  config.set("vision_config", std::move(vision));
}

void finish_qwen3(const Tower& tower, Archive& folder, Json& /*config*/) {
  if (const Json* settings = tower.processor.find(kVideoProcessor)) return add_video_processor(folder, *settings);
  // These are the released models' limits on the pixels of a whole video.
  Json settings = json_object(
      {{"video_processor_type", json_text("Qwen3VLVideoProcessor")},
       {"size", json_object({{"shortest_edge", json_count(4096)}, {"longest_edge", json_count(25'165'824)}})}});
  for (const std::string_view key : {"patch_size", "image_mean", "image_std"})
    settings.set(key, *tower.processor.find(key));
  add_video_processor(folder, settings);
}

// ---- The families

ConfigClass vision_class(std::string_view defaults) {
  return {defaults, {{"num_hidden_layers", "depth"}, {"num_attention_heads", "num_heads"}}};
}

TowerFamily qwen2() {
  return {.projector_type = "qwen2vl_merger",
          .model_types = {"qwen2_vl"},
          .vision_types = {"qwen2_vl", "qwen2_vl_vision"},
          .architectures = {"qwen2vl"},
          .model_class = "Qwen2VLForConditionalGeneration",
          .processor_class = "Qwen2VLProcessor",
          .image_processor_class = "Qwen2VLImageProcessor",
          .wrapper = {},
          .vision = vision_class(R"({"depth": 32, "embed_dim": 1280, "mlp_ratio": 4, "num_heads": 16, "patch_size": 14,
              "hidden_act": "quick_gelu", "in_channels": 3, "spatial_merge_size": 2, "temporal_patch_size": 2})"),
          .processor = {R"({"do_normalize": true, "resample": 3,
              "size": {"shortest_edge": 3136, "longest_edge": 1003520}})"},
          .tokens = {{"<|vision_start|>", "", "vision_start_token_id"},
                     {"<|vision_end|>", "", "vision_end_token_id"},
                     {"<|image_pad|>", "", "image_token_id"},
                     {"<|video_pad|>", "", "video_token_id"}},
          .text_body = "model.",
          .keys = qwen2_keys,
          .weights = qwen2_weights,
          .finish_folder = finish_qwen2};
}

TowerFamily qwen2_5() {
  TowerFamily family = qwen2();
  family.projector_type = "qwen2.5vl_merger";
  family.model_types = {"qwen2_5_vl"};
  family.vision_types = {"qwen2_5_vl", "qwen2_5_vl_vision"};
  family.model_class = "Qwen2_5_VLForConditionalGeneration";
  family.processor_class = "Qwen2_5_VLProcessor";
  family.vision = vision_class(R"({"depth": 32, "hidden_size": 3584, "intermediate_size": 3420, "num_heads": 16,
      "patch_size": 14, "hidden_act": "silu", "in_channels": 3, "spatial_merge_size": 2, "temporal_patch_size": 2,
      "tokens_per_second": 4, "window_size": 112, "fullatt_block_indexes": [7, 15, 23, 31]})");
  family.keys = qwen2_5_keys;
  family.weights = qwen2_5_weights;
  family.finish_folder = finish_qwen2_5;
  return family;
}

// `types` are the model's type, which the released configs give their vision_config too, and the tower's own type.
TowerFamily qwen3(NamePair types, std::string_view architecture, std::string_view model_class,
                  void (*keys)(TowerKeys&)) {
  TowerFamily family = qwen2();
  family.projector_type = "qwen3vl_merger";
  family.model_types = {types.first};
  family.vision_types = {types.first, types.second};
  family.architectures = {architecture};
  family.model_class = model_class;
  family.processor_class = "Qwen3VLProcessor";
  family.vision = vision_class(R"({"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16,
      "patch_size": 16, "hidden_act": "gelu_pytorch_tanh", "in_channels": 3, "spatial_merge_size": 2,
      "temporal_patch_size": 2, "num_position_embeddings": 2304, "deepstack_visual_indexes": [8, 16, 24]})");
  family.text_body = "model.language_model.";
  family.keys = keys;
  family.weights = qwen3_weights;
  family.finish_folder = finish_qwen3;
  return family;
}

}  // namespace

std::vector<TowerFamily> families() {
  return {
      qwen2(),
      qwen2_5(),
      qwen3({"qwen3_vl", "qwen3_vl_vision"}, "qwen3vl", "Qwen3VLForConditionalGeneration", qwen3_keys),
      qwen3({"qwen3_vl_moe", "qwen3_vl_moe_vision"}, "qwen3vlmoe", "Qwen3VLMoeForConditionalGeneration", qwen3_keys),
      qwen3({"qwen3_5", "qwen3_5_vision"}, "qwen35", "Qwen3_5ForConditionalGeneration", qwen3_5_keys),
      qwen3({"qwen3_5_moe", "qwen3_5_moe_vision"}, "qwen35moe", "Qwen3_5MoeForConditionalGeneration", qwen3_5_keys)};
}

}  // namespace ferry::models::qwen_tower
