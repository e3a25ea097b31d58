// What Gemma 4's vision tower shares with its audio tower, which the small models have in the same mmproj.
#pragma once

#include "models/vision/tower.h"

namespace ferry::models::gemma4_tower {

// Adds a linear layer. If `is_clipped`, it has bounds for its inputs and its outputs, which GGUF stores as vectors.
void clippable_linear(const Module& parent, std::string_view folder, std::string_view gguf, Shape shape,
                      bool is_clipped, Transforms transforms = {});

// These two do nothing if the source has no audio tower. The first leaves its config in the wrapper's "audio_config".
void audio_keys(TowerKeys& keys);
void audio_weights(const Module& root, const Tower& tower);

}  // namespace ferry::models::gemma4_tower
