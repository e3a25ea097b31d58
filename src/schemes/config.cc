#include "schemes/config.h"

#include <algorithm>
#include <map>

#include "io/config_file.h"
#include "schemes/settings.h"

namespace ferry::schemes {
namespace {

bool is_part(const Json& member) { return member.key.ends_with("_config") && member.kind == Json::Kind::kObject; }

void update_parts(Json& config, const Json& settings) {
  for (Json& member : config.items) {
    if (holds_settings(member)) {
      update_settings(member, settings);
    } else if (is_part(member)) {
      update_parts(member, settings);
    }
  }
}

}  // namespace

Json settings_from(std::string_view json, std::string_view key, std::span<const std::string> modules) {
  Json settings = parse_json(json, kSettingsKey, {});
  Json list = json_array();
  for (const std::string& module : modules) list.items.push_back(json_text(module));
  if (!modules.empty()) settings.set(key, std::move(list));
  return settings;
}

bool has_settings(const Json& config) {
  return std::ranges::any_of(config.items, [](const Json& member) {
    return holds_settings(member) ? !member.items.empty() : is_part(member) && has_settings(member);
  });
}

bool remove_settings(Json& config) {
  bool changed = std::erase_if(config.items, [](const Json& member) {
                   return holds_settings(member) || member.key == kBitsKey;
                 }) != 0;
  for (Json& member : config.items) changed |= is_part(member) && remove_settings(member);
  return changed;
}

bool set_dtype(Json& config, DType dtype) {
  const std::string_view name = torch_name(dtype);
  bool changed = false;
  for (Json& member : config.items) {
    if (is_part(member) && !holds_settings(member)) changed |= set_dtype(member, dtype);
    const bool names_dtype = std::ranges::count(kDtypeKeys, member.key) != 0 && member.kind == Json::Kind::kString;
    if (!names_dtype || !is_model_dtype(dtype) || member.text == name) continue;
    member.text = name;
    changed = true;
  }
  return changed;
}

void set_settings(Json& config, Json settings) {
  std::erase_if(config.items, [](const Json& member) { return member.key == kSettingsKey; });
  settings.key = kSettingsKey;
  config.items.push_back(std::move(settings));
}

void update_settings(Json& stored, const Json& settings) {
  std::map<std::string_view, const Json*> values;
  for (const Json& member : settings.items) values[member.key] = &member;
  for (const auto& [older, usual] : kOlderNames) {
    const Json* value = settings.find(usual);
    if (value == nullptr) continue;
    const bool has_older = stored.find(older) != nullptr;
    values.erase(older);
    if (has_older) values[older] = value;
    if (has_older && stored.find(usual) == nullptr) values.erase(usual);
  }
  for (Json& member : stored.items) {
    const auto entry = values.extract(member.key);
    if (!entry) continue;
    member = *entry.mapped();
    member.key = entry.key();
  }
  for (const auto& [key, value] : values) stored.items.push_back(*value);
}

void update_config(Json& config, const Json& settings) {
  if (has_settings(config)) return update_parts(config, settings);
  const bool is_mlx = settings.find("quant_method") == nullptr && settings.find("checkpoint_format") == nullptr &&
                      settings.find("group_size") != nullptr;
  if (is_mlx) config.set(kSettingsKeys[0], settings);
  set_settings(config, settings);
}

bool is_settings_metadata(std::string_view key) {
  return key == kSettingsKey || key == kComfyKey || key.starts_with("gptq_") || key == "auto_gptq_version";
}

}  // namespace ferry::schemes
