// Helpers that recognize the parts of a language model by the tensor names in a Hugging Face checkpoint.
#pragma once

#include <string>
#include <string_view>

#include "tensorferry/archive.h"

namespace ferry::models {

inline constexpr std::string_view kHead = "lm_head.weight";
inline constexpr std::string_view kBody = "model.";

inline bool is_head(std::string_view name) { return name == kHead || name.ends_with('.' + std::string(kHead)); }

inline bool is_vision_tensor(std::string_view name) {
  return name.find("vision_tower.") != std::string::npos || name.find("multi_modal_projector.") != std::string::npos;
}

// Returns the prefix that a checkpoint has in place of "model.". The prefix is empty for a model without a head, and
// longer for a model that was saved inside a wrapper such as torch.compile's or DDP's.
inline std::string body_prefix(const TensorList& tensors) {
  constexpr size_t kLongest = 256;  // Bounds the prefix, which is copied into every name that is looked up.
  for (const Tensor& tensor : tensors) {
    const std::string& name = tensor.name();
    const size_t at = name.find("layers.0.self_attn.");
    if (at <= kLongest && !is_vision_tensor(name)) return name.substr(0, at);
  }
  return std::string(kBody);
}

}  // namespace ferry::models
