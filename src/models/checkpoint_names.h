// Helpers that recognize the parts of a language model by the tensor names in a Hugging Face checkpoint.
#pragma once

#include <string>
#include <string_view>

namespace ferry::models {

inline constexpr std::string_view kHead = "lm_head.weight";

inline bool is_head(std::string_view name) { return name == kHead || name.ends_with('.' + std::string(kHead)); }

}  // namespace ferry::models
