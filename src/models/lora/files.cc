#include "models/lora/files.h"

#include <algorithm>

#include "io/config_file.h"

namespace ferry::lora {

bool is_adapter_file(std::string_view name) {
  return name == kSettingsFile || name == kMlxWeightsFile || name.starts_with("adapter_model.");
}

bool has_own_adapter(const Archive& source) {
  const auto is_weights = [](std::string_view name) {
    return name != kMlxWeightsFile && std::ranges::count(kWeightsFiles, name) != 0;
  };
  return !source.files.empty() && has_attachment(source.attachments, kSettingsFile) &&
         has_attachment(source.attachments, kConfigFile) &&
         (std::ranges::any_of(source.attachments, is_weights, &Attachment::name) ||
          std::ranges::any_of(source.unread_files, is_weights));
}

void refuse_own_adapter(const Archive& source, const Leniency& leniency) {
  if (!has_own_adapter(source)) return;
  inexact(leniency,
          "the model's folder has an adapter, which changes these weights; merge it with `convert`, or name the "
          "weights' file to load them as they are");
}

}  // namespace ferry::lora
