#include "models/windows.h"

#include <algorithm>

namespace ferry::models {
namespace {

// In a model that is not causal, transformers applies the sliding window in both directions, but llama.cpp applies it
// only to earlier tokens.
void check_window_direction(const Windows& windows, const Keys& keys) {
  const Hyperparameters& config = keys.config();
  if (!is_causal_in(config) && windows.has_layer(true) && windows.size < config.size("max_position_embeddings"))
    inexact(keys, "with is_causal false, llama.cpp and transformers apply the sliding_window differently");
}

Windows periodic_window_to_gguf(Keys& keys, const PeriodicWindow& how) {
  Windows windows = windows_from_config(keys.config(), how.period);
  if (!windows.has_layer(false) || (!period_of(windows.slides) && !how.has_local_rope)) {
    shorten_context_to(windows, keys);
    windows.slides.assign(windows.slides.size(), false);
  }
  if (!windows.has_layer(true)) {
    // llama.cpp aborts if the file has a window that no layer uses. So the file gets no window, or one as long as the
    // context if llama.cpp would assume a shorter one.
    if (how.assumed_size != 0) keys.set(kWindowKey, *keys.find("context_length"));
    return windows;
  }
  keys.set_count(kWindowKey, windows.size);
  if (windows.slides == sliding_layers(windows.slides.size(), how.period)) return windows;
  if (const std::optional<uint64_t> period = period_of(windows.slides)) {
    keys.set_count(kWindowPatternKey, *period);
  } else {
    inexact(keys, "GGUF cannot hold the config's layer_types, and llama.cpp takes one layer in {} as full", how.period);
  }
  return windows;
}

Windows periodic_window_from_gguf(Keys& keys, const PeriodicWindow& how) {
  Hyperparameters& config = keys.config();
  const uint64_t size = keys.find(kWindowKey) != nullptr ? *keys.get<uint32_t>(kWindowKey) : how.assumed_size;
  Windows windows{size != 0 ? size : config.size("max_position_embeddings"), {}};
  const Value* pattern = keys.find(kWindowPatternKey);
  if (const auto* list = pattern != nullptr ? pattern->get_if<std::vector<bool>>() : nullptr) {
    if (list->size() != config.layers())
      fail<FormatError>("metadata key {} needs an item for each layer", quote(keys.full_name(kWindowPatternKey)));
    windows.slides = *list;
  } else {
    const uint64_t period = pattern != nullptr ? *keys.get<uint32_t>(kWindowPatternKey) : how.period;
    windows.slides = sliding_layers(config.layers(), size == 0 ? 1 : period);
  }
  windows_to_config(windows, config);
  return windows;
}

}  // namespace

bool Windows::has_layer(bool sliding) const { return std::find(slides.begin(), slides.end(), sliding) != slides.end(); }

std::optional<uint64_t> period_of(const std::vector<bool>& slides) {
  const auto period = static_cast<uint64_t>(std::find(slides.begin(), slides.end(), false) - slides.begin() + 1);
  return slides == sliding_layers(slides.size(), period) ? std::optional(period) : std::nullopt;
}

std::vector<bool> sliding_layers(uint64_t layers, uint64_t period) {
  std::vector<bool> slides(layers);
  for (uint64_t i = 0; i < layers; ++i) slides[i] = period == 0 || (i + 1) % period != 0;
  return slides;
}

Windows windows_from_config(const Hyperparameters& config, uint64_t period) {
  const uint64_t layers = config.layers();
  const bool is_off = config.has("use_sliding_window") && !config.flag("use_sliding_window");
  Windows windows{is_off ? 0 : config.count("sliding_window"), std::vector<bool>(layers)};
  if (windows.size == 0) return windows;
  if (!config.list("layer_types").empty()) {
    const std::vector<size_t> kinds = config.layer_kinds("layer_types", {"sliding_attention", "full_attention"});
    for (uint64_t i = 0; i < layers; ++i) windows.slides[i] = kinds[i] == 0;
    return windows;
  }
  windows.slides =
      sliding_layers(layers, config.has("sliding_window_pattern") ? config.count("sliding_window_pattern") : period);
  std::fill_n(windows.slides.begin(), std::min(layers, config.count("max_window_layers")), false);
  return windows;
}

void windows_to_config(const Windows& windows, Hyperparameters& config) {
  config.set_count("sliding_window", windows.size);
  config.set_layer_kinds("layer_types", windows.slides, "sliding_attention", "full_attention");
}

void shorten_context_to(const Windows& windows, Keys& keys) {
  if (!windows.has_layer(true) || windows.size >= keys.config().size("max_position_embeddings")) return;
  warn(keys.on_warning, "the context is {}, the sliding_window, since llama.cpp cannot slide it in this model",
       count_of(windows.size, "token"));
  keys.set_count("context_length", windows.size);
}

void unsupported_window(Keys& keys) {
  Hyperparameters& config = keys.config();
  if (keys.to_gguf()) return shorten_context_to(windows_from_config(config), keys);
  keys.ignore({kWindowKey});
  if (config.all().json().find("sliding_window") != nullptr) config.set("sliding_window", Json());
}

Windows periodic_window(Keys& keys, const PeriodicWindow& how) {
  Windows windows = keys.to_gguf() ? periodic_window_to_gguf(keys, how) : periodic_window_from_gguf(keys, how);
  check_window_direction(windows, keys);
  return windows;
}

}  // namespace ferry::models
