#include "convert/config_update.h"

#include <algorithm>

#include "base/fail.h"
#include "open/folder.h"
#include "schemes/config.h"
#include "schemes/settings.h"
#include "transform/filter.h"

namespace ferry {
namespace {

bool holds_only_settings(const Attachment& file) { return std::ranges::count(schemes::kSettingsFiles, file.name) != 0; }
bool may_hold_settings(const Attachment& file) { return file.name == kConfigFile || holds_only_settings(file); }

// Returns a copy of the JSON `file` whose quantization config is updated with `settings`. This is for quantized layers
// that are copied undecoded, so that the output records the user's --quantization-config.
Attachment with_settings(const Attachment& file, const Json& settings, const Limits& limits) {
  Json contents = read_config(*file.open(), limits);
  const auto inner = std::ranges::find(contents.items, schemes::kSettingsKeys[0], &Json::key);
  if (file.name == kConfigFile) {
    schemes::update_config(contents, settings);
  } else {
    schemes::update_settings(inner != contents.items.end() ? *inner : contents, settings);
  }
  return json_attachment(file.name, contents);
}

}  // namespace

ConfigUpdate::ConfigUpdate(const Contents& source, const Route& route, const TypeOptions& options)
    : source_(source.archive),
      options_(options),
      to_folder_(route.to_folder),
      has_layers_(source.layers != QuantizedLayers::kNone) {
  const bool decodes = source.layers == QuantizedLayers::kDecoded;
  const bool encodes = options.quantize && route.to.target->keep_parts != nullptr;
  drops_settings_ = decodes || encodes;
  if (!has_attachment(source_.attachments, kConfigFile) || !(encodes || (to_folder_ && (decodes || options.dtype))))
    return;
  try {
    json_ = read_config(*open_attachment(source_.attachments, kConfigFile), options.limits);
  } catch (const RemoteError&) {
    throw;
  } catch (const Error& error) {
    if (drops_settings_) throw;
    inexact(options, "{} cannot be read, so it cannot be made to name the new dtype: {}", kConfigFile, error.what());
  }
  if (encodes && !decodes && schemes::has_settings(*json_)) {
    fail<UnsupportedError>(
        "{} has a quantization config, but no layer was decoded; leave out --parts if you gave it, or, if the weights "
        "are plain, remove that config",
        kConfigFile);
  }
}

bool ConfigUpdate::writes_settings() const {
  return to_folder_ && std::ranges::any_of(source_.attachments, may_hold_settings);
}

Metadata ConfigUpdate::metadata() const {
  if (drops_settings_) return without_keys(source_.metadata, schemes::is_settings_metadata);
  Metadata metadata = source_.metadata;
  if (has_layers_ || to_folder_) return metadata;
  // The tensors may be the undecoded codes and scales of quantized layers. A single output file has no config.json, so
  // the quantization config goes into its metadata.
  const auto open_beside = [&](std::string_view name) { return open_attachment(source_.attachments, name); };
  const Json override = schemes::parse_override({.quantization_config = options_.quantization_config});
  try {
    const schemes::Settings settings(open_beside, metadata, override, options_.limits);
    if (!settings.empty()) metadata.set(std::string(schemes::kSettingsKey), *settings.json());
  } catch (const FormatError& error) {
    if (options_.parts)
      inexact(options_, "the output lacks any quantization config that its parts need: {}", error.what());
  }
  return metadata;
}

std::vector<Attachment> ConfigUpdate::attachments(const std::optional<Json>& settings) const {
  std::vector<Attachment> files = source_.attachments;
  if (drops_settings_) std::erase_if(files, holds_only_settings);
  for (Attachment& file : files) {
    if (settings && !drops_settings_ && may_hold_settings(file)) file = with_settings(file, *settings, options_.limits);
  }
  const auto file = std::ranges::find(files, kConfigFile, &Attachment::name);
  if (!to_folder_ || file == files.end()) return files;

  std::optional<Json> config = json_ ? json_ : config_that_names_weights(*file->open(), options_.limits);
  if (!config) return files;
  // The weights get a new file name, so the config must stop naming the old one.
  bool changed = std::erase_if(config->items, [](const Json& member) { return member.key == kWeightsKey; }) != 0;
  changed |= drops_settings_ && schemes::remove_settings(*config);
  changed |= options_.dtype && schemes::set_dtype(*config, *options_.dtype);
  if (settings && drops_settings_) schemes::set_settings(*config, *settings);
  if (changed || settings) *file = json_attachment(kConfigFile, *config);
  return files;
}

}  // namespace ferry
