// The arithmetic of merging: applies one Change to one weight, as weight + scale * b * a. DoRA then rescales each
// output's vector of weights to its trained magnitude.
#pragma once

#include "models/lora/changes.h"

namespace ferry::lora {

// Whether a tensor with this name is a token embedding.
bool is_embedding(std::string_view name);

// Returns `weight` with the change's updates applied, as a lazy f32 tensor, or `weight` itself if the change has none.
// `is_conv1d` tells whether the model stores the weight as [in, out].
Tensor updated(const Tensor& weight, const Change& change, const AdapterConfig& settings, bool is_conv1d);

}  // namespace ferry::lora
