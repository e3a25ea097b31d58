// Sliding-window attention: which layers of a model use it, and how far GGUF can say so.
#pragma once

#include "models/keys.h"

namespace ferry::models {

inline constexpr std::string_view kWindowKey = "attention.sliding_window";
inline constexpr std::string_view kWindowPatternKey = "attention.sliding_window_pattern";

struct Windows {
  uint64_t size = 0;
  std::vector<bool> slides;  // For each layer, whether it attends only to the last `size` tokens.

  bool has_layer(bool sliding) const;
};

// Returns which layers slide if every `period`th layer has full attention. With a period of 0, all layers slide.
std::vector<bool> sliding_layers(uint64_t layers, uint64_t period);
// The inverse of `sliding_layers`. Returns nothing if the layers follow no such pattern.
std::optional<uint64_t> period_of(const std::vector<bool>& slides);

// Reads "layer_types", or else the older keys of Gemma and Qwen. `period` is the family's default pattern.
Windows windows_from_config(const Hyperparameters& config, uint64_t period = 0);
// Sets "sliding_window" and "layer_types".
void windows_to_config(const Windows& windows, Hyperparameters& config);

// Gives the GGUF the window's size as its context length, so that it can run with full attention. The results are the
// same, since a window has no effect on a text that fits in it.
void shorten_context_to(const Windows& windows, Keys& keys);

// Maps the window of a family in which llama.cpp never applies one. transformers' KV cache does so in any family.
void unsupported_window(Keys& keys);

// Describes an architecture in which llama.cpp gives every nth layer full attention, and the others a sliding window.
struct PeriodicWindow {
  uint64_t period;            // The default n, in both llama.cpp and transformers.
  uint64_t assumed_size = 0;  // The window that llama.cpp applies if the GGUF has none.
  // Whether the sliding layers also differ in their RoPE, so that they cannot run as layers with full attention.
  bool has_local_rope = false;
};
// Returns the windows that the output has.
Windows periodic_window(Keys& keys, const PeriodicWindow& how);

}  // namespace ferry::models
