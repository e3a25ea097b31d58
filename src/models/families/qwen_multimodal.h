// What the text models of Qwen2-VL, Qwen3-VL and Qwen3.5 share with each other, and with their vision towers.
//
// These models use M-RoPE, which turns each pair of a head's dimensions by one of three coordinates: a picture's time,
// row or column. The config's mrope_section says how many pairs each coordinate gets. In a text all three are the
// token's position, so M-RoPE is then the usual RoPE.
#pragma once

#include <map>

#include "models/keys.h"

namespace ferry::models::qwen {

enum class MRope : uint8_t {
  kChunked,      // Each coordinate has a run of neighbouring pairs.
  kInterleaved,  // The pairs take the coordinates in turn.
};

// Maps an M-RoPE over `dims` dimensions of each head. The family's defaults must have transformers' "mrope_section".
// If the source is a GGUF, returns the "rope_parameters" for the caller to put in the config.
Json multimodal_rope(Keys& keys, uint64_t dims, MRope layout);
// Refuses an interleaved M-RoPE that serves for a text, but that turns a picture's tokens differently in llama.cpp and
// in transformers. `keys` are those of the model's tower.
void check_picture_positions(const Keys& keys);

// DeepStack adds embeddings from within the tower to the hidden states of the text model's first layers.
inline constexpr std::string_view kDeepStackKey = "n_deepstack_layers";
// Returns the layers of a Qwen3-VL's tower that give such embeddings, each with the index of its merger.
std::map<uint64_t, uint64_t> deepstack_mergers(const Config& vision);

// A tower sets this flag in its text model's config if both go to one folder. The flag does not reach config.json.
inline constexpr std::string_view kHasTower = "has_vision_tower";

}  // namespace ferry::models::qwen
