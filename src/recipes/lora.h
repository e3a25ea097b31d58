// Merging a LoRA adapter, as PEFT saves one, into the weights of any checkpoint.
#pragma once

#include "tensorferry/archive.h"
#include "tensorferry/open.h"

namespace ferry::lora {

inline constexpr std::string_view kSettingsFile = "adapter_config.json";

struct MergeOptions {
  // If not, a merged weight is f32, so that a later cast rounds it only once.
  bool keeps_types;
  const Limits& limits;
  const WarningHandler& on_warning;
  bool allow_inexact = false;
};

// The result is lazy. Its config follows a resized vocabulary or an untied head, and the adapter's tokenizer, if it has
// one, replaces the base's. Throws FormatError if the two do not fit, and UnsupportedError for a variant of LoRA that
// is no sum of the weights and a product.
Archive merged(const Archive& base, const Archive& adapter, const MergeOptions& options);

}  // namespace ferry::lora
