// Opens the adapter that --lora names: a folder that PEFT or MLX saved, a weights file in one, or a GGUF.
#include <algorithm>

#include "base/fail.h"
#include "convert/stages.h"
#include "models/lora/lora.h"
#include "open/diagnose.h"
#include "open/folder.h"
#include "open/open.h"
#include "remote/locate.h"

namespace ferry {
namespace {

Place adapter_weights_in(const Place& folder) {
  const auto* found =
      std::ranges::find_if(lora::kWeightsFiles, [&](std::string_view name) { return (folder / name).is_file(); });
  return folder / (found != std::end(lora::kWeightsFiles) ? *found : lora::kWeightsFiles[0]);
}

Place adapter_settings_in(const Place& folder) {
  Place settings = folder / lora::kSettingsFile;
  if (settings.is_file()) return settings;
  if (!settings.is_local()) settings.open();  // This throws the server's own refusal, which says more.
  fail<FormatError>("{}: there is no {}; --lora takes a folder in which PEFT or MLX saved an adapter, or a GGUF file",
                    printable(folder.name().empty() ? "." : folder.name()), lora::kSettingsFile);
}

}  // namespace

Archive open_adapter(const std::string& path, OpenOptions options) try {
  options.parts = true;
  options.quantization_config.clear();
  const Place given = remote::locate(path, options);
  // A local path that does not exist counts as a file, so that opening it gives the system's error.
  const bool is_file = given.is_local() ? !given.is_folder() : given.is_file();
  Archive adapter = is_file ? open_place(given, options) : Archive();
  if (lora::is_gguf_adapter(adapter)) return adapter;

  const Place folder = is_file ? given.parent() : given;
  const Place settings = adapter_settings_in(folder);
  if (!is_file) adapter = open_place(adapter_weights_in(folder), options);
  add_other_files({folder, options.limits}, adapter);
  adapter.files.push_back(settings.full_name());
  return adapter;
} catch (const std::system_error& error) {
  suggest_hub_url(path, error);
  throw;
}

}  // namespace ferry
