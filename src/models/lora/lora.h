// Merging a LoRA adapter, as PEFT or MLX saves one, into the weights of any checkpoint.
#pragma once

#include "tensorferry/archive.h"
#include "tensorferry/open.h"

namespace ferry::lora {

inline constexpr std::string_view kSettingsFile = "adapter_config.json";
// The file names of an adapter's weights, in the order in which they are looked for. The last is MLX's.
inline constexpr std::string_view kWeightsFiles[] = {"adapter_model.safetensors", "adapter_model.bin",
                                                     "adapters.safetensors"};

// Whether the model's folder holds a PEFT adapter as well as the model's own weights. transformers applies such an
// adapter when it loads the folder.
bool has_own_adapter(const Archive& source);

struct MergeOptions {
  // Whether a merged weight is rounded to its old 16-bit type. If not, it stays f32, so that a later cast rounds only
  // once.
  bool keeps_types;
  const Limits& limits;
  const WarningHandler& on_warning;
  bool allow_inexact = false;
  bool writes_tokenizer = true;  // False for an output that holds only tensors.
};

// Returns the base model with the adapter merged into it, as lazy tensors. The config is updated for a resized
// vocabulary, an untied head or a classifier's head. The adapter's tokenizer, if it has one, replaces the base's. If
// the adapter lies in the base's folder, the adapter's config and weights files are left out of the result.
//
// Throws FormatError if the adapter does not fit the base, and UnsupportedError for a variant that cannot be merged.
Archive merged(const Archive& base, const Archive& adapter, const MergeOptions& options);

}  // namespace ferry::lora
