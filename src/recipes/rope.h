// Rotary position embeddings: their base, and how they are stretched for a longer context.
#pragma once

#include <vector>

#include "io/config_file.h"

namespace ferry::recipes {

struct Rope {
  // kDivisors is llama.cpp's form of Llama 3's, a divisor for each frequency.
  enum class Scaling : uint8_t { kNone, kLinear, kYarn, kDivisors };

  float theta = 10000;
  Scaling scaling = Scaling::kNone;
  float factor = 1;
  uint32_t original_context = 0;
  float loudness = 1;  // YaRN's attention factor, over the usual one.
  std::vector<float> divisors = {};
};

inline constexpr std::string_view kDivisorsName = "rope_freqs.weight";

// From either dialect. Warns of a scaling that Rope cannot hold.
Rope rope_from_config(const Config& config, uint32_t head_size, uint32_t context, const WarningHandler& on_warning);
// Empty unless the config has transformers 5's parameters for the sliding layers.
std::optional<float> local_theta_from_config(const Config& config, const WarningHandler& on_warning);
// In the dialect of transformers 4, which 5 reads too.
void rope_to_config(const Rope& rope, uint32_t context, Json& config);

// `prefix` is the architecture and a dot. The divisors are a tensor, and left to the caller.
Rope rope_from_gguf(const Metadata& metadata, const std::string& prefix, uint32_t context);
void rope_to_gguf(const Rope& rope, const std::string& prefix, Metadata& metadata);

}  // namespace ferry::recipes
