// --prune-layers. The result must compute what the model computes if it skips those layers, so each kept layer must
// still be treated as it was, although its number changes. Both functions update the settings that say how, and call
// `inexact` if the format cannot say it.
#pragma once

#include <span>

#include "plan/options.h"
#include "tensorferry/archive.h"
#include "transform/pruning.h"

namespace ferry {

// Prunes a model that has llama.cpp's names and keys. `edited` is its metadata after the user's edits, which describe
// the result. The metadata itself is left to the returned Pruning.
Pruning prune_gguf(Archive& model, const Metadata& edited, std::span<const uint32_t> layers,
                   const StageOptions& options);

// Prunes a model that has transformers' names and a config.json. `stays_quantized` tells whether the output keeps the
// model's quantization config.
void prune_folder(Archive& model, std::span<const uint32_t> layers, bool stays_quantized, const StageOptions& options);

}  // namespace ferry
