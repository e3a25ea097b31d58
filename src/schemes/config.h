// Edits a model's config.json so that its dtype and its quantization settings match the weights that are written.
#pragma once

#include <span>

#include "base/json.h"
#include "tensorferry/encoding.h"

namespace ferry::schemes {

// Parses the object in `json`, and adds the list of `modules` under `key` unless the list is empty.
Json settings_from(std::string_view json, std::string_view key, std::span<const std::string> modules);

// These three also cover nested configs, such as text_config. The two that edit return whether they changed anything.
bool has_settings(const Json& config);
bool remove_settings(Json& config);
bool set_dtype(Json& config, DType dtype);

void set_settings(Json& config, Json settings);

// Both write the values of `settings` into stored settings, and keep any older key names that those use. The first
// edits an object of settings. The second edits a model's config, and adds the settings if it has none.
void update_settings(Json& stored, const Json& settings);
void update_config(Json& config, const Json& settings);

// Whether a key of a file's metadata describes the file's quantization.
bool is_settings_metadata(std::string_view key);

}  // namespace ferry::schemes
