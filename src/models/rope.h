// Rotary position embeddings: their base, and how they are stretched for a longer context.
#pragma once

#include <vector>

#include "base/fail.h"
#include "io/config_file.h"

namespace ferry::models {

struct Rope {
  // kFreqFactors divides each frequency by its own entry of `freq_factors`, which is how llama.cpp runs Llama 3.
  enum class Scaling : uint8_t { kNone, kLinear, kYarn, kFreqFactors };

  float theta = 10000;
  Scaling scaling = Scaling::kNone;
  float factor = 1;
  uint32_t original_context = 0;
  // Multiplies the rotated queries and keys. With YaRN, it applies on top of YaRN's default attention factor.
  float attention_factor = 1;
  // YaRN interpolates the frequencies that make between `beta_slow` and `beta_fast` turns in the original context.
  float beta_fast = 32;
  float beta_slow = 1;
  bool truncates = true;  // Whether the ends of that range are rounded outward to whole dimensions.
  std::vector<float> freq_factors = {};
};

inline constexpr std::string_view kRopeFreqsName = "rope_freqs.weight";

// Reads a config of transformers 4 or 5. Calls `inexact` for a scaling that Rope cannot hold.
Rope rope_from_config(const Config& config, uint32_t head_dim, uint32_t context, const Leniency& leniency);
// Returns the RoPE base of the sliding layers if the config gives it in transformers 5's nested form.
std::optional<float> local_base_freq_from_config(const Config& config, const Leniency& leniency);
// Writes the keys of transformers 4, which transformers 5 reads too.
void rope_to_config(const Rope& rope, uint32_t context, Json& config);

// `prefix` is the architecture's name and a dot. `freq_factors` holds the tensor kRopeFreqsName, and may be empty.
Rope rope_from_gguf(const Metadata& metadata, const std::string& prefix, uint32_t context,
                    std::vector<float> freq_factors);
// Sets the RoPE keys, and returns the values of the tensor kRopeFreqsName, or nothing if the tensor is not needed.
// `reads_rope_freqs` tells whether llama.cpp reads that tensor for this architecture.
std::vector<float> rope_to_gguf(const Rope& rope, uint32_t head_dim, bool reads_rope_freqs, const std::string& prefix,
                                Metadata& metadata, const Leniency& leniency);

}  // namespace ferry::models
