// Maps a model's RoPE settings to and from GGUF's keys.
#pragma once

#include "models/keys.h"
#include "models/rope.h"

namespace ferry::models {

inline constexpr std::string_view kRopeFreqsName = "rope_freqs.weight";

// The optional RoPE settings that llama.cpp reads for an architecture.
struct RopeSupport {
  bool reads_rope_freqs = false;  // The tensor kRopeFreqsName.
  bool reads_yarn_betas = false;  // The keys rope.scaling.yarn_beta_fast and yarn_beta_slow.
};

// Maps the base and the scaling of a RoPE that rotates `dims` dimensions of each head. Returns the source's RoPE.
Rope rope_keys(Keys& keys, uint64_t dims, const RopeSupport& support = {});
// These are the two halves of `rope_keys` that face GGUF, for a family that adjusts the Rope in between.
void rope_to_gguf(const Rope& rope, uint64_t dims, const RopeSupport& support, Keys& keys);
Rope rope_from_gguf(uint64_t dims, const RopeSupport& support, Keys& keys);

// Maps partial_rotary_factor to rope.dimension_count, and returns that count.
uint64_t partial_rotary_dim(Keys& keys, uint64_t head_dim);
// Does the same for an architecture in which llama.cpp rotates the whole of each head, and refuses any other factor.
void whole_rotary_dim(Keys& keys, uint64_t head_dim);

}  // namespace ferry::models
