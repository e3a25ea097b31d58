#include "convert/model_files.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "models/lora/lora.h"
#include "open/folder.h"
#include "open/open.h"
#include "remote/locate.h"
#include "tensor/archive_details.h"
#include "tensorferry/detail/frontend.h"

namespace ferry {

namespace fs = std::filesystem;

std::string folder_of_source(const Archive& source) {
  if (source.files.empty()) return {};
  const std::string& file = source.files[0];
  return is_url(file) ? file.substr(0, file.rfind('/')) : fs::path(file).lexically_normal().parent_path().string();
}

// A snapshot is in "models--owner--name/snapshots/hash".
std::string model_name(const Archive& source) {
  const fs::path folder = folder_of_source(source);
  if (const std::string name = folder.filename().string(); folder.string().starts_with("hf://"))
    return name.substr(0, name.find('@'));
  const std::string cached = folder.parent_path().parent_path().filename().string();
  const std::string name = folder.parent_path().filename() == "snapshots" && cached.starts_with("models--")
                               ? cached.substr(cached.rfind("--") + 2)
                               : folder.filename().string();
  return is_utf8(name) ? name : "";
}

Archive open_adapter(const ConvertOptions& options) {
  const OpenOptions opening{.limits = options.limits,
                            .on_warning = options.on_warning,
                            .parts = true,
                            .allow_inexact = options.allow_inexact,
                            .verify = options.verify};
  const Place given = remote::locate(options.lora, opening);
  const bool is_file = given.is_file();
  const Place folder = is_file ? given.parent() : given;
  const Place settings = folder / lora::kSettingsFile;
  if (!settings.is_file()) {
    if (!settings.is_local()) settings.open();  // The server's own refusal says more.
    fail<FormatError>("{}: there is no {}; --lora takes a folder in which PEFT or MLX saved an adapter",
                      printable(folder.name().empty() ? "." : folder.name()), lora::kSettingsFile);
  }
  const auto* found = std::ranges::find_if(lora::kWeightsFiles,
                                           [&](std::string_view name) { return is_file || (folder / name).is_file(); });
  const std::string_view name = found != std::end(lora::kWeightsFiles) ? *found : lora::kWeightsFiles[0];
  Archive adapter = open_place(is_file ? given : folder / name, opening);
  add_other_files(folder, adapter);
  adapter.files.push_back(settings.full_name());
  return adapter;
}

}  // namespace ferry
