// What Granite, LFM2 and Nemotron-H share. In a hybrid model only some layers have attention. GGUF has no list of layer
// types: it stores sizes for each layer, with 0 in the layers that lack the part.
#pragma once

#include "models/decoder.h"

namespace ferry::models::hybrid {

// For each layer, whether it has some part. An argument of this type is used only on the way to GGUF.
using LayerMask = std::vector<bool>;

// Maps a size that is the same in all layers that have the part, and returns which those are. `assumed` is the size
// that llama.cpp gives every layer if the GGUF lacks the key.
LayerMask size_by_layer(Keys& keys, std::string_view key, std::string_view gguf, LayerMask has_part,
                        uint64_t assumed = 0);
// Maps num_attention_heads, num_key_value_heads and head_dim. Returns which layers have attention.
LayerMask attention_sizes(Keys& keys, LayerMask attends);
// Refuses a model that has no layer with attention, or none with a recurrent state, since llama.cpp aborts on it.
void needs_both_kinds(const Keys& keys, const LayerMask& attends, bool has_recurrent_layer);

// Maps the keys of an attention that has no position embeddings. It takes the place of `whole_head_attention`.
void attention_without_rope(Keys& keys);

// Adds a matrix, without any middle axis of size 1, and a bias that llama.cpp requires. If the model has no bias, the
// GGUF gets zeros.
void matrix_with_required_bias(const Module& module, Slot matrix, std::string_view gguf, bool has_bias,
                               std::string_view bias, std::string_view gguf_bias);

}  // namespace ferry::models::hybrid
