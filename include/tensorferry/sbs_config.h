/// The config of a model in gemma.cpp's SBS files. The fields and their defaults are gemma.cpp's.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tensorferry/metadata.h"

namespace ferry::sbs {

// A file may hold any number in these enums, so they keep the 32 bits that they have in the file.
// NOLINTBEGIN(performance-enum-size)
enum class Type : uint32_t { kUnknown = 0, kF32 = 1, kBF16 = 2, kSFP = 3, kNUQ = 4, kI8 = 8 };

/// gemma.cpp no longer runs Gemma 1, PaliGemma 1, Griffin and the tiny model.
enum class Model : uint32_t {
  kUnknown,
  kGemma_2B,
  kGemma_7B,
  kGemma2_9B,
  kGemma2_27B,
  kGriffin_2B,
  kGemmaTiny,
  kGemma2_2B,
  kPaliGemma_224,
  kPaliGemma_448,
  kPaliGemma2_3B_224,
  kPaliGemma2_3B_448,
  kPaliGemma2_10B_224,
  kPaliGemma2_10B_448,
  kGemma3_4B,
  kGemma3_1B,
  kGemma3_12B,
  kGemma3_27B,
  kGemma3_270M,
};

enum class PromptWrapping : uint32_t { kGemmaIT, kGemmaPT, kGemmaVLM, kPaliGemma };
enum class LayerType : uint32_t { kGemma, kVit, kGriffin };
// NOLINTEND(performance-enum-size)

struct LayerConfig {
  uint32_t model_dim = 0;
  uint32_t griffin_dim = 0;
  uint32_t ff_hidden_dim = 0;
  uint32_t heads = 0;
  uint32_t kv_heads = 0;
  uint32_t qkv_dim = 0;
  uint32_t conv1d_width = 0;
  bool ff_biases = false;
  bool softmax_attn_output_biases = false;
  bool optimized_gating = true;
  uint32_t post_norm = 0;  ///< 1 for a norm after attention and after the feed-forward.
  LayerType type = LayerType::kGemma;
  uint32_t activation = 0;  ///< GELU.
  uint32_t post_qk = 0;     ///< 0 for RoPE, 1 for half RoPE.
  bool use_qk_norm = false;

  bool operator==(const LayerConfig&) const = default;
};

/// The config of the vision encoder. In a text model, it has no layers.
struct VitConfig {
  uint32_t model_dim = 0;
  uint32_t seq_len = 0;
  uint32_t num_scales = 0;
  uint32_t patch_width = 14;
  uint32_t image_size = 224;
  std::vector<LayerConfig> layer_configs = {};
  uint32_t pool_dim = 1;

  bool operator==(const VitConfig&) const = default;
};

struct ModelConfig {
  uint32_t model_family_version = 1;
  std::string display_name = {};
  Model model = Model::kUnknown;
  PromptWrapping wrapping = PromptWrapping::kGemmaPT;
  /// The narrowest type among the tensors. When a file of the current layout is written, the true type replaces this.
  Type weight = Type::kUnknown;
  uint32_t num_layers = 0;
  uint32_t model_dim = 0;
  uint32_t vocab_size = 0;
  uint32_t max_seq_len = 0;
  uint32_t num_tensor_scales = 0;
  float att_cap = 0;
  float final_cap = 0;
  bool absolute_pe = false;
  bool use_local_attention = false;
  uint32_t query_scale = 0;  ///< 0 for 1 / sqrt(qkv_dim), 1 for 1 / sqrt(model_dim / heads).
  std::vector<LayerConfig> layer_configs = {};
  std::vector<uint32_t> attention_window_sizes = {};
  uint32_t norm_num_groups = 1;
  VitConfig vit_config = {};
  uint32_t pool_dim = 1;
  int32_t eos_id = 1;
  int32_t secondary_eos_id = 1;
  std::vector<std::string> scale_base_names = {};
  bool use_global_timescale = false;

  bool operator==(const ModelConfig&) const = default;
};

/// Returns the config that gemma.cpp has built in for `model`. Throws std::invalid_argument for an unknown model.
ModelConfig model_config(Model model);

/// Returns the config as gemma.cpp's function of this name gave it until May 2025. For example, `num_layers` is 0.
ModelConfig config_from_model(Model model);

/// Returns the config under the keys that `open` gives: "sbs.model_dim", "sbs.vit_config.seq_len" and so on. Each field
/// of the layers is an array with a number for each layer, such as "sbs.layer_configs.heads".
Metadata to_metadata(const ModelConfig& config);

/// Reads a config from those keys. An absent key leaves its field's default, and a value may be JSON text, as it is in
/// safetensors. Throws FormatError for a value that does not fit its field.
ModelConfig config_from_metadata(const Metadata& metadata);

}  // namespace ferry::sbs
