#include "api/model_files.h"

#include <algorithm>

#include "api/folder.h"
#include "base/fail.h"
#include "io/paths.h"
#include "recipes/lora.h"
#include "tokenizers/tokenizer.h"

namespace ferry {

namespace fs = std::filesystem;

fs::path folder_of_source(const Archive& source) {
  return source.files.empty() ? fs::path() : fs::path(source.files[0]).lexically_normal().parent_path();
}

// A snapshot is in "models--owner--name/snapshots/hash".
std::string model_name(const Archive& source) {
  const fs::path folder = folder_of_source(source);
  const std::string cached = folder.parent_path().parent_path().filename().string();
  const std::string name = folder.parent_path().filename() == "snapshots" && cached.starts_with("models--")
                               ? cached.substr(cached.rfind("--") + 2)
                               : folder.filename().string();
  return is_utf8(name) ? name : "";
}

Archive open_adapter(const ConvertOptions& options) {
  const fs::path given = options.lora;
  const fs::path folder = is_folder(given) || !path_exists(given) ? given : folder_of(given);
  if (!path_exists(folder / lora::kSettingsFile)) {
    fail<FormatError>("{}: there is no {}; --lora takes a folder in which PEFT saved an adapter",
                      printable(folder.string()), lora::kSettingsFile);
  }
  const fs::path older = folder / "adapter_model.bin";
  const fs::path usual = folder / "adapter_model.safetensors";
  const fs::path weights = folder != given ? given : path_exists(older) && !path_exists(usual) ? older : usual;
  Archive adapter = open(weights.string(), {.limits = options.limits, .on_warning = options.on_warning, .parts = true});
  add_other_files(folder.string(), adapter);
  adapter.files.push_back((folder / lora::kSettingsFile).string());
  return adapter;
}

void attach_further_templates(Archive& source) {
  if (source.files.empty() || std::ranges::count(source.unread_files, tokenizers::kTemplatesFolder) == 0) return;
  const fs::path folder = folder_of_source(source) / tokenizers::kTemplatesFolder;
  for (const std::string& name : list_folder(folder)) {
    if (name.starts_with('.')) continue;
    source.attachments.push_back({std::string(tokenizers::kTemplatesFolder) + name,
                                  [path = folder / name] { return file_source(path.string()); }});
  }
}

}  // namespace ferry
