// The hyperparameters of Gemma 4's attention. Its sliding layers and its full layers differ in their head sizes, their
// numbers of key-value heads and their RoPE, and its last layers may reuse the keys and values of earlier ones.
#pragma once

#include "models/keys.h"

namespace ferry::models::gemma4 {

struct Heads {
  uint64_t head_dim;
  uint64_t kv_heads;

  bool operator==(const Heads&) const = default;
};

// Maps those hyperparameters. Afterwards the config has "layer_types", and `heads_of` can read it.
void attention_keys(Keys& keys);
// Returns the heads of the sliding layers, or those of the full layers.
Heads heads_of(const Hyperparameters& config, bool slides);
// Returns the index of the first layer that has no keys and values of its own, or else the number of layers.
uint64_t first_shared_layer(const Hyperparameters& config);

// Maps a GGUF key that has a count for each layer, or one count if all are equal. The counts follow from the config.
void derived_per_layer(Keys& keys, std::string_view gguf, const std::vector<uint64_t>& counts, uint64_t assumed = 0);

}  // namespace ferry::models::gemma4
