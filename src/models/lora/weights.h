// The arithmetic of merging: one weight, with one Change applied to it.
#pragma once

#include "models/lora/changes.h"

namespace ferry::lora {

// Whether that is the name of an embedding of tokens.
bool is_embedding(std::string_view name);

// The result is lazy, and f32 unless `change` only replaces the weight. `weight` is what the change starts from, and
// `is_conv1d` tells whether the model stores it as [in, out].
Tensor updated(const Tensor& weight, const Change& change, const Settings& settings, bool is_conv1d);

}  // namespace ferry::lora
