// Rotary position embeddings: their base, and how they are stretched for a longer context.
#pragma once

#include <vector>

#include "base/fail.h"
#include "io/config_file.h"

namespace ferry::recipes {

struct Rope {
  // kDivisors is llama.cpp's form of Llama 3's, a divisor for each frequency.
  enum class Scaling : uint8_t { kNone, kLinear, kYarn, kDivisors };

  float theta = 10000;
  Scaling scaling = Scaling::kNone;
  float factor = 1;
  uint32_t original_context = 0;
  // What the rotated queries and keys are multiplied by. With YaRN, this comes on top of YaRN's usual factor.
  float attention_factor = 1;
  // YaRN blends the frequencies that turn between `beta_slow` and `beta_fast` times in the original context.
  float beta_fast = 32;
  float beta_slow = 1;
  bool truncates = true;  // Whether the ends of that range are rounded outward to whole dimensions.
  std::vector<float> divisors = {};
};

inline constexpr std::string_view kDivisorsName = "rope_freqs.weight";

// Reads the dialect of transformers 4 or 5. A scaling that Rope cannot hold is inexact.
Rope rope_from_config(const Config& config, uint32_t head_size, uint32_t context, const Leniency& leniency);
// Empty unless the config has transformers 5's parameters for the sliding layers.
std::optional<float> local_theta_from_config(const Config& config, const Leniency& leniency);
// In the dialect of transformers 4, which 5 reads too.
void rope_to_config(const Rope& rope, uint32_t context, Json& config);

// `prefix` is the architecture and a dot. `divisors` are the values of the tensor kDivisorsName, or empty.
Rope rope_from_gguf(const Metadata& metadata, const std::string& prefix, uint32_t context, std::vector<float> divisors);
// Sets the keys, and returns the values for the tensor kDivisorsName, which are empty if it is not needed.
// `takes_divisors` tells whether llama.cpp reads that tensor for this architecture.
std::vector<float> rope_to_gguf(const Rope& rope, uint32_t head_size, bool takes_divisors, const std::string& prefix,
                                Metadata& metadata, const Leniency& leniency);

// Whether it is YaRN with other frequencies than those of the usual betas, which llama.cpp has built in.
bool is_unusual_yarn(const Rope& rope, uint32_t head_size);

}  // namespace ferry::recipes
