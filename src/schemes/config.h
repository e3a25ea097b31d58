// Edits a model's config.json so that its dtype and its quantization settings match the weights that are written.
#pragma once

#include <span>

#include "base/json.h"
#include "tensorferry/encoding.h"

namespace ferry::schemes {

// Parses the object in `json`, and adds the list of `modules` under `key` unless the list is empty.
Json settings_from(std::string_view json, std::string_view key, std::span<const std::string> modules);

// `has_settings`, `remove_settings` and `set_dtype` also search nested configs, such as text_config. The last two
// return whether they changed anything.
bool has_settings(const Json& config);
bool remove_settings(Json& config);
bool set_dtype(Json& config, DType dtype);

void set_settings(Json& config, Json settings);

// Both functions overwrite existing quantization settings with the values of `settings`, and keep any older key names,
// such as "w_bit". `update_settings` edits the settings object itself. `update_config` edits a model's whole config,
// and adds `settings` to a config that has none.
void update_settings(Json& stored, const Json& settings);
void update_config(Json& config, const Json& settings);

// Whether a key of a file's metadata describes the file's quantization.
bool is_settings_metadata(std::string_view key);

}  // namespace ferry::schemes
