// The configs of gemma.cpp's built-in models. The dimensions are those of its gemma/configs.cc.
#include <algorithm>

#include "base/fail.h"
#include "tensorferry/sbs_config.h"

namespace ferry::sbs {
namespace {

enum class Family : uint8_t { kGemma1, kGemma2, kGemma3, kGriffin, kTiny };

struct TextModel {
  Family family;
  uint32_t layers, model_dim, ff_hidden_dim, heads, kv_heads, qkv_dim, max_seq_len, window;
};

using enum Family;
constexpr TextModel k2B{kGemma1, 18, 2048, 16384, 8, 1, 256, 4096, 4096};
constexpr TextModel k2_2B{kGemma2, 26, 2304, 9216, 8, 4, 256, 8192, 4096};
constexpr TextModel k2_9B{kGemma2, 42, 3584, 14336, 16, 8, 256, 8192, 4096};

struct BuiltIn {
  std::string_view name;
  TextModel text;
  uint32_t image_size = 0;
};

// Row i describes the sbs::Model with the number i + 1.
constexpr BuiltIn kModels[] = {
    {"Gemma2B", k2B},
    {"Gemma7B", {kGemma1, 28, 3072, 24576, 16, 16, 256, 4096, 4096}},
    {"Gemma2_9B", k2_9B},
    {"Gemma2_27B", {kGemma2, 46, 4608, 36864, 32, 16, 128, 8192, 4096}},
    {"Griffin2B", {kGriffin, 26, 2560, 7680, 10, 1, 256, 2048, 2048}},
    {"GemmaTiny", {kTiny, 3, 128, 256, 4, 1, 16, 32, 32}},
    {"Gemma2_2B", k2_2B},
    {"PaliGemma_224", k2B, 224},
    {"PaliGemma_448", k2B, 448},
    {"PaliGemma2_3B_224", k2_2B, 224},
    {"PaliGemma2_3B_448", k2_2B, 448},
    {"PaliGemma2_10B_224", k2_9B, 224},
    {"PaliGemma2_10B_448", k2_9B, 448},
    {"Gemma3_4B", {kGemma3, 34, 2560, 10240, 8, 4, 256, 32768, 1024}, 896},
    {"Gemma3_1B", {kGemma3, 26, 1152, 6912, 4, 1, 256, 32768, 512}},
    {"Gemma3_12B", {kGemma3, 48, 3840, 15360, 16, 8, 256, 32768, 1024}, 896},
    {"Gemma3_27B", {kGemma3, 62, 5376, 21504, 32, 16, 128, 32768, 1024}, 896},
    {"Gemma3_270M", {kGemma3, 18, 640, 2048, 4, 1, 256, 32768, 512}},
};

LayerConfig layer_of(const BuiltIn& model, uint32_t index) {
  const TextModel& text = model.text;
  LayerConfig layer{.model_dim = text.model_dim,
                    .ff_hidden_dim = text.ff_hidden_dim,
                    .heads = text.heads,
                    .kv_heads = text.kv_heads,
                    .qkv_dim = text.qkv_dim,
                    .optimized_gating = text.family == kGemma3 || (text.family != kGemma2 && model.image_size == 0),
                    .post_norm = text.family == kGemma2 || text.family == kGemma3 ? 1U : 0U,
                    .use_qk_norm = text.family == kGemma3};
  if (text.family != kGriffin) return layer;
  const bool recurrent = index % 3 != 2;
  layer.type = recurrent ? LayerType::kGriffin : LayerType::kGemma;
  layer.griffin_dim = recurrent ? text.model_dim : 0;
  layer.conv1d_width = 4;
  layer.ff_biases = layer.softmax_attn_output_biases = true;
  layer.optimized_gating = false;
  layer.post_qk = 1;
  return layer;
}

// Returns the config of the SigLIP vision encoder.
VitConfig vision_of(uint32_t image_size, uint32_t pool) {
  constexpr uint32_t kLayers = 27;
  constexpr LayerConfig kLayer{.model_dim = 1152,
                               .ff_hidden_dim = 4304,
                               .heads = 16,
                               .kv_heads = 16,
                               .qkv_dim = 72,
                               .ff_biases = true,
                               .type = LayerType::kVit};
  const uint32_t patches = image_size / VitConfig().patch_width;
  return {.model_dim = kLayer.model_dim,
          .seq_len = patches * patches,
          .num_scales = 4 * kLayers,
          .image_size = image_size,
          .layer_configs = std::vector(kLayers, kLayer),
          .pool_dim = pool};
}

void add_family(Family family, ModelConfig& config) {
  switch (family) {
    case kGemma1: break;
    case kGemma2:
      config.att_cap = 50;
      config.final_cap = 30;
      config.secondary_eos_id = 107;
      config.query_scale = config.model == Model::kGemma2_27B ? 1 : 0;
      break;
    case kGemma3:
      config.vocab_size = 262144;
      config.secondary_eos_id = 106;
      config.wrapping = config.model == Model::kGemma3_270M ? PromptWrapping::kGemmaIT : PromptWrapping::kGemmaVLM;
      break;
    case kGriffin: config.use_local_attention = true; break;
    case kTiny:
      config.vocab_size = 64;
      config.final_cap = 30;
      config.eos_id = config.secondary_eos_id = 11;
      break;
  }
}

}  // namespace

ModelConfig model_config(Model model) {
  const auto id = static_cast<uint32_t>(model);
  if (id == 0 || id > std::size(kModels)) fail<std::invalid_argument>("gemma.cpp has no model with the number {}", id);
  const BuiltIn& built_in = kModels[id - 1];
  const TextModel& text = built_in.text;
  ModelConfig config{.display_name = std::string(built_in.name),
                     .model = model,
                     .num_layers = text.layers,
                     .model_dim = text.model_dim,
                     .vocab_size = 256000,
                     .max_seq_len = text.max_seq_len,
                     .scale_base_names = {"att_ein", "qkv_ein", "gr_lin_x_w", "gr_lin_y_w", "gr_lin_out_w", "gr_gate_w",
                                          "gating_ein", "linear_w"}};
  const uint32_t sliding_window_pattern = text.family == kGemma3 ? 6 : 2;
  for (uint32_t i = 0; i < text.layers; ++i) {
    config.layer_configs.push_back(layer_of(built_in, i));
    config.attention_window_sizes.push_back((i + 1) % sliding_window_pattern == 0 ? text.max_seq_len : text.window);
  }
  if (built_in.image_size != 0) {
    config.vit_config = vision_of(built_in.image_size, text.family == kGemma3 ? 4 : 1);
    config.vocab_size = 257152;
    config.wrapping = PromptWrapping::kPaliGemma;
  }
  add_family(text.family, config);
  return config;
}

ModelConfig config_from_model(Model model) {
  ModelConfig config = model_config(model);
  const auto recurrent = std::ranges::count(config.layer_configs, LayerType::kGriffin, &LayerConfig::type);
  config.num_tensor_scales = 4 * config.num_layers + 2 * static_cast<uint32_t>(recurrent);
  config.num_layers = 0;
  config.wrapping = PromptWrapping::kGemmaPT;
  if (config.att_cap != 0) config.secondary_eos_id = 1;
  return config;
}

}  // namespace ferry::sbs
