// The parts of Granite 3 that Granite 4 has too.
#pragma once

#include "models/decoder.h"

namespace ferry::models::granite {

// Maps the factors on the embedding, the attention's scores and each residual branch, and the divisor of the logits.
void multipliers(Keys& keys);
// Whether llama.cpp applies RoPE to a GGUF of one of Granite's architectures.
bool has_rope(const Metadata& metadata);

// Adds a layer's "self_attn.".
void self_attention(const Module& layer);
// Adds a layer's router and experts.
void sparse_moe(const Module& layer);
// Adds a layer's "shared_mlp.". `suffix` follows its matrices' names in GGUF.
void shared_mlp(const Module& layer, std::string_view suffix);

}  // namespace ferry::models::granite
