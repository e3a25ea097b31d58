// The first and the third stage of a job with --base, which translates an adapter without merging it.
#include <algorithm>

#include "base/fail.h"
#include "base/names.h"
#include "convert/stages.h"
#include "io/config_file.h"
#include "models/gguf_keys.h"
#include "models/hf/modules.h"
#include "models/lora/lora.h"
#include "models/lora/translate.h"
#include "open/diagnose.h"
#include "open/folder.h"
#include "open/open.h"
#include "remote/locate.h"

namespace ferry {
namespace {

// The files of the base's folder that the output must not replace. A GGUF there may be an earlier output.
constexpr std::string_view kFilesOfBase[] = {"*.safetensors", "*.bin", "*.pt", "*.pth", "*.json", "*.model", "*.jinja"};

bool is_factor(const Tensor& tensor) { return tensor.name().find(".lora_") != std::string::npos; }

// Whether the adapter holds whole weights, which may only be copies of the base's.
bool has_whole_weights(const Archive& adapter) {
  return !lora::is_gguf_adapter(adapter) && !std::ranges::all_of(adapter.tensors, is_factor);
}

// Returns the tensors of the base's folder, or none if they cannot be opened. Some trainers save the base's config.json
// in the adapter's folder, whose tensors are not the base's.
TensorList weights_if_any(const Place& folder, const OpenOptions& options) try {
  TensorList tensors = open_place(folder, options).tensors;
  return std::ranges::any_of(tensors, is_factor) ? TensorList() : std::move(tensors);
} catch (const Error&) {
  return {};
} catch (const std::system_error&) {
  return {};
}

void attach_if_there(const Place& folder, std::initializer_list<std::string_view> names, Archive& base) {
  for (const std::string_view name : names) {
    if ((folder / name).is_file()) base.attachments.push_back({std::string(name), opener_of(folder / name)});
  }
}

// A BERT classifier may have an extra layer in GGUF, and two more files tell whether it does.
void add_files_of_classifier(const Place& folder, const Limits& limits, Archive& base) {
  const Config config = Config::read(base.attachments, kConfigFile, limits);
  if (std::ranges::count(config.list("architectures"), "BertForSequenceClassification", &Json::text) == 0) return;
  attach_if_there(folder, {models::kSentenceModelFile, tokenizers::kSettingsFile}, base);
}

Archive base_from_config(const Place& config, const Archive& adapter, const OpenOptions& options) {
  if (config.is_local() && !config.is_file()) {
    fail<FormatError>("{}: there is no such file; --base takes a model's folder, its {} or its GGUF",
                      printable(config.name()), kConfigFile);
  }
  Archive base;
  base.attachments = {{std::string(kConfigFile), opener_of(config)}};
  add_files_of_classifier(config.parent(), options.limits, base);
  // The name, the modules and the model card tell a reranker from a chat model.
  base.metadata.set(std::string(gguf_keys::kName), model_name({.files = {config.full_name()}}));
  if (!config.is_local()) return base;
  attach_if_there(config.parent(), {kModulesFile, "README.md"}, base);
  base.files = {config.full_name()};
  if (config.file_name() != kConfigFile) return base;
  const Place folder = config.parent();
  for (const std::string& name : names_in(folder)) {
    const auto matches = [&](std::string_view glob) { return glob_matches(glob, name); };
    if (std::ranges::any_of(kFilesOfBase, matches)) base.files.push_back((folder / name).full_name());
  }
  if (has_whole_weights(adapter)) base.tensors = weights_if_any(folder, options);
  return base;
}

// Returns the base's GGUF, or else an archive with its config.json.
Archive open_base(const std::string& path, const Archive& adapter, OpenOptions options) try {
  options.reads_all = false;
  options.quantization_config.clear();
  options.on_warning = {};
  const Place given = remote::locate(path, options);
  // A local path that does not exist counts as a file, so that opening it gives the system's error.
  if (given.is_folder() || !(given.is_local() || given.is_file()))
    return base_from_config(given / kConfigFile, adapter, options);
  if (given.file_name().ends_with(".json")) return base_from_config(given, adapter, options);
  Archive file = open_place(given, options);
  if (file.format != "gguf") return base_from_config(given.parent() / kConfigFile, adapter, options);
  if (!is_runtime_model(file)) fail<FormatError>("{}: the GGUF in --base is no model", printable(given.name()));
  return file;
} catch (const std::system_error& error) {
  suggest_hub_url(path, error);
  throw;
}

// Returns the adapter with its config. `source` may be its weights file alone, or a model that has it in its folder.
Archive as_whole_adapter(Archive source, const SourceOptions& options) {
  if (lora::is_gguf_adapter(source)) return source;
  if (lora::has_own_adapter(source) && !lora::is_adapter_file(Place(source.files[0]).file_name()))
    return open_adapter(folder_of_source(source), options);
  if (!source.files.empty() && source.attachments.empty()) {
    const Place folder = remote::locate(source.files[0], options).parent();
    if ((folder / lora::kSettingsFile).is_file()) add_other_files({folder, options.limits}, source);
  }
  if (!has_attachment(source.attachments, lora::kSettingsFile))
    fail<FormatError>("with --base, the source must be an adapter, and this one has no {}", lora::kSettingsFile);
  return source;
}

}  // namespace

Inputs open_adapter_and_base(Archive source, const FormatRow& to, bool to_folder, const SourceOptions& options) {
  Archive adapter = as_whole_adapter(std::move(source), options);
  if (lora::is_gguf_adapter(adapter) ? !to_folder || to.format->name != "safetensors" : to.format->name != "gguf") {
    fail<std::invalid_argument>(
        "with --base, PEFT's or MLX's adapter goes to a .gguf, and a GGUF adapter goes to a folder of safetensors");
  }
  Archive base = open_base(options.base, adapter, options);
  const Route route{row_of(adapter), to, to_folder, Translation::kAdapter, false};
  return {.source = std::move(adapter), .adapter = {}, .route = route, .base = std::move(base)};
}

Archive translate_adapter(const Archive& adapter, const Archive& base, const TranslateOptions& options) {
  const models::Context context{adapter.files.empty() ? "the source" : adapter.files[0], options.limits,
                                options.on_warning, options.allow_inexact};
  Archive result = lora::is_gguf_adapter(adapter) ? lora::as_peft_adapter(adapter, base, context)
                                                  : lora::as_gguf_adapter(adapter, base, model_name(adapter), context);
  // The first file tells where the source's folder is.
  result.files = adapter.files;
  result.files.insert(result.files.end(), base.files.begin(), base.files.end());
  return result;
}

}  // namespace ferry
