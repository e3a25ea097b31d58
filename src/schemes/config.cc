#include "schemes/config.h"

#include <algorithm>

#include "io/config_file.h"
#include "schemes/settings.h"

namespace ferry::schemes {
namespace {

bool is_part(const Json& member) { return member.key.ends_with("_config") && member.kind == Json::Kind::kObject; }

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
    if (!names_dtype || name.empty() || member.text == name) continue;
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

bool is_settings_metadata(std::string_view key) {
  return key == kSettingsKey || key == kComfyKey || key.starts_with("gptq_") || key == "auto_gptq_version";
}

}  // namespace ferry::schemes
