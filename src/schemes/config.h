// Editing a model's config.json, so that it goes on telling the truth about the weights.
#pragma once

#include <span>

#include "base/json.h"
#include "tensorferry/encoding.h"

namespace ferry::schemes {

// The object in `json`, with a list of modules under `key` unless that is empty.
Json settings_from(std::string_view json, std::string_view key, std::span<const std::string> modules);

// Each works on the configs of a model's parts too. Those that edit return whether they changed anything.
bool has_settings(const Json& config);
bool remove_settings(Json& config);
bool set_dtype(Json& config, DType dtype);

void set_settings(Json& config, Json settings);

// Each makes settings that are stored somewhere say what `settings` do, under the names that they have for the keys.
// The first takes an object of settings, and the second a model's config, which gets them anew if it has none.
void update_settings(Json& stored, const Json& settings);
void update_config(Json& config, const Json& settings);

// Whether a key of a file's metadata speaks of its quantization.
bool is_settings_metadata(std::string_view key);

}  // namespace ferry::schemes
