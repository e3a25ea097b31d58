// Merging a LoRA adapter, as PEFT or MLX saves one, into the weights of any checkpoint.
#pragma once

#include "tensorferry/archive.h"
#include "tensorferry/open.h"

namespace ferry::lora {

inline constexpr std::string_view kSettingsFile = "adapter_config.json";
// The names of an adapter's weights, in the order in which they are looked for. The last is MLX's.
inline constexpr std::string_view kWeightsFiles[] = {"adapter_model.safetensors", "adapter_model.bin",
                                                     "adapters.safetensors"};

struct MergeOptions {
  // If not, a merged weight is f32, so that a later cast rounds it only once.
  bool keeps_types;
  const Limits& limits;
  const WarningHandler& on_warning;
  bool allow_inexact = false;
};

// The result is lazy. Its config follows a resized vocabulary, an untied head or a new one, and the adapter's
// tokenizer, if it has one, replaces the base's. The adapter may lie in the base's folder, and its files are then left
// out. Throws FormatError if the two do not fit, and UnsupportedError for a variant of LoRA that cannot be merged.
Archive merged(const Archive& base, const Archive& adapter, const MergeOptions& options);

}  // namespace ferry::lora
