// What the names in a language model's checkpoint tell.
#pragma once

#include <string>
#include <string_view>

#include "base/names.h"
#include "tensorferry/archive.h"

namespace ferry::recipes {

inline constexpr std::string_view kHead = "lm_head.weight";
inline constexpr std::string_view kBody = "model.";

inline bool is_head(std::string_view name) { return name == kHead || name.ends_with('.' + std::string(kHead)); }

inline bool is_of_vision(std::string_view name) {
  return name.find("vision_tower.") != std::string::npos || name.find("multi_modal_projector.") != std::string::npos;
}

// transformers 5 calls Mixtral's experts "mlp".
inline std::string with_mixtral_names(std::string_view name) {
  return replace_all(name, ".mlp.", ".block_sparse_moe.");
}

// What a checkpoint has in place of "model.": nothing for a bare model, or more after a wrapper, torch.compile or
// training on several devices.
inline std::string body_prefix(const TensorList& tensors) {
  constexpr size_t kLongest = 256;  // It is copied into the name of each tensor that is looked for.
  for (const Tensor& tensor : tensors) {
    const std::string& name = tensor.name();
    const size_t at = name.find("layers.0.self_attn.");
    if (at <= kLongest && !is_of_vision(name)) return name.substr(0, at);
  }
  return std::string(kBody);
}

}  // namespace ferry::recipes
