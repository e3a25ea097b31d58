// Rotary position embeddings: their base, and how they are stretched for a longer context.
#pragma once

#include <vector>

#include "base/fail.h"
#include "models/hyperparameters.h"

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

// Returns the RoPE parameters of one type of layer, from a config of transformers 4 or 5. transformers 5 may nest them
// by the layer's type, while a flat object applies only to the layers with full attention.
Config rope_parameters(const Hyperparameters& config, std::string_view layer_type = "full_attention");
// Returns the parameters' "rope_type", or an empty string if they have no scaling.
std::string rope_type(const Config& parameters);
// Returns partial_rotary_factor, the share of each head that is rotated.
double rotary_share(const Hyperparameters& config);

// Reads the RoPE of the layers with full attention, which rotates `dims` dimensions of each head. Calls `inexact` for a
// scaling that Rope cannot hold.
Rope rope_from_config(const Hyperparameters& hyperparameters, uint64_t dims, const Leniency& leniency);
// Returns the RoPE base of the sliding layers if the config gives it in transformers 5's nested form. Calls `inexact`
// if those layers have a scaling.
std::optional<float> local_base_freq_from_config(const Hyperparameters& config, const Leniency& leniency);
// Returns the value of "rope_scaling", which is null if there is no scaling.
Json rope_scaling_of(const Rope& rope, const Hyperparameters& config);
// Sets the keys of transformers 4, "rope_theta" and "rope_scaling", which transformers 5 reads too.
void rope_to_config(const Rope& rope, Hyperparameters& config);

// Returns YaRN's default attention factor, 0.1 * mscale * ln(factor) + 1.
float yarn_attention_factor(float factor, float mscale = 1);
// Returns the factors by which YaRN divides each of `count` frequencies, as transformers computes them.
std::vector<float> yarn_factors(const Rope& rope, size_t count);
// Whether two lists of factors differ by no more than rounding.
bool same_factors(std::span<const float> a, std::span<const float> b);

}  // namespace ferry::models
