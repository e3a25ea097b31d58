// The first stage of a conversion: it gathers the inputs, and decides whether the source is translated as a model.
#include <algorithm>

#include "base/fail.h"
#include "convert/bare_weights.h"
#include "convert/stages.h"
#include "io/paths.h"
#include "io/sources.h"
#include "models/diffusion/config.h"
#include "models/diffusion/diffusion.h"
#include "models/gguf/llama_quantize.h"
#include "models/lora/lora.h"
#include "models/native/native.h"
#include "open/folder.h"
#include "remote/locate.h"
#include "tensorferry/detail/frontend.h"

namespace ferry {
namespace {

// Refuses to merge a folder's own adapter into weights that may include it already. People upload merged weights with
// the adapter left in the folder, and the sign of that is an adapter whose config names another model as its base.
void check_is_not_merged(const Archive& source, const OpenOptions& options) {
  const std::string base =
      Config::read(source.attachments, lora::kSettingsFile, options.limits).text("base_model_name_or_path");
  const std::string name = file_name_of(parent_path(join_path(portable_path(base), "")));
  if (base.empty() || name == "." || name == model_name(source) || same_file(base, folder_of_source(source))) return;
  inexact(options,
          "the folder's adapter was made for {}, so the weights beside it may have it merged already, and would get it "
          "twice; give the weights' file to take them as they are, or the folder in --lora to merge it",
          quote(without_secrets(base)));
}

// For a model's folder that also holds an adapter, returns the path of the adapter to merge: the one from --lora, or
// else the folder's own. The files of the folder's adapter are removed from `source`, or transformers would apply that
// adapter to the output a second time.
std::string take_own_adapter(Archive& source, const SourceOptions& options) {
  const std::string folder = folder_of_source(source);
  const std::string& given = options.lora;
  if (given.empty()) {
    check_is_not_merged(source, options);
  } else if (given != folder && !same_file(given, folder) &&
             (is_folder(given) || !same_file(folder_of(given), folder))) {
    inexact(options, "the model's folder has an adapter of its own, which --lora would replace; merge that one first");
  }
  std::erase_if(source.attachments, [](const Attachment& file) { return lora::is_adapter_file(file.name); });
  std::erase_if(source.unread_files, lora::is_adapter_file);
  return given.empty() ? folder : given;
}

// Whether the job reads a model in Meta's or Mistral's own layout. If --metadata names the architecture, the user has
// taken charge of the tensors' names.
bool reads_native_model(const Archive& source, const SourceOptions& options) {
  return models::native::is_native(source) && is_language_model(source, options) && !options.sets_architecture;
}

Archive native_as_folder(const Archive& source, const SourceOptions& options) {
  const std::string where = source.files.empty() ? "the source" : folder_of_source(source);
  return models::native::as_folder(source, {where, options.limits, options.on_warning, options.allow_inexact});
}

// transformers' Trainer writes the model card in the folder of the run, above its "checkpoint-N" folders. The tag that
// it gives each card tells that README.md from any other.
void attach_card_of_run(Archive& source) {
  constexpr std::string_view kCard = "README.md";
  const std::string folder = folder_of_source(source);
  if (!file_name_of(folder).starts_with("checkpoint-") || has_attachment(source.attachments, kCard)) return;
  const std::string path = join_path(parent_path(folder), kCard);
  if (is_url(folder) || !path_exists(path) || is_folder(path)) return;
  const OpenSource open_card = opener_of(remote::locate(path, {}));
  const std::shared_ptr<const Source> card = open_card();
  if (read_string(*card, 0, std::min<uint64_t>(card->size(), 4096)).find("generated_from_trainer") != std::string::npos)
    source.attachments.push_back({std::string(kCard), open_card});
}

// Refuses a folder that diffusers saved for any model but a diffusion model that the job has recognised.
void refuse_other_diffusers_model(const Archive& source, const SourceOptions& options) {
  if (source.files.empty() || !file_name_of(source.files[0]).starts_with("diffusion_pytorch_model")) return;
  const Config config = Config::read(source.attachments, kConfigFile, options.limits);
  if (config.find(diffusion::kClassKey) == nullptr) return;
  fail<UnsupportedError>(
      "{}: this {} is no whole FLUX, SD3 or Wan model, and of other diffusion models only the publisher's single file "
      "is translated; --raw moves the tensors as they are",
      printable(config.where()), quote(config.text(diffusion::kClassKey)));
}

// Decides how a source that is no diffusion model goes to a runtime's format, and attaches the files for that.
Translation translation_to_runtime(Archive& source, const FormatRow& to, const SourceOptions& options) {
  attach_model_folder(source, options);
  if (reads_native_model(source, options)) source = native_as_folder(source, options);
  if (!has_attachment(source.attachments, kConfigFile)) {
    if (to.target->needs_model_config) refuse_bare_weights(source, options);
    return Translation::kNone;
  }
  if (to.diffusion_target != nullptr) refuse_other_diffusers_model(source, options);
  attach_card_of_run(source);
  return Translation::kFromFolder;
}

// An mmproj and a GGUF adapter are translated only together with their model.
void warn_of_lone_part(const Archive& source, const SourceOptions& options) {
  if (llama_quantize::is_mmproj(source.metadata)) {
    if (!options.mmproj.empty()) fail<std::invalid_argument>("the source is an mmproj; swap it with the model's GGUF");
    warn(options.on_warning,
         "an mmproj alone is not translated, so its tensors keep their names and get no config; for a folder that "
         "transformers loads, convert the model's GGUF and give this file as --mmproj");
  } else if (lora::is_gguf_adapter(source) && source.metadata.contains("adapter.type")) {
    warn(options.on_warning,
         "an adapter alone is not translated, so its tensors keep their names and get no config; for a folder that "
         "PEFT loads, name its model with --base");
  }
}

Translation translation_to_folder(const Archive& source, const SourceOptions& options) {
  if (is_runtime_model(source)) return Translation::kToFolder;
  warn_of_lone_part(source, options);
  const bool is_diffusion = diffusion::has_diffusers_form(source) && selects_diffusion_model(source, options);
  return is_diffusion ? Translation::kToDiffusersFolder : Translation::kNone;
}

// Returns the file that --mmproj names, if the job reads that file.
std::optional<Archive> open_mmproj(Translation translation, bool to_folder, const SourceOptions& options) {
  if (options.mmproj.empty()) return std::nullopt;
  if (translation != (to_folder ? Translation::kToFolder : Translation::kFromFolder)) {
    fail<std::invalid_argument>(
        "--mmproj is for a Hugging Face folder that goes to GGUF, or for a GGUF model that goes to a folder");
  }
  OpenOptions opening = options;
  opening.quantization_config.clear();
  return to_folder ? std::optional(open(options.mmproj, opening)) : std::nullopt;
}

}  // namespace

Inputs open_inputs(Archive source, const FormatRow& to, bool to_folder, const SourceOptions& options) {
  if (!options.base.empty()) return open_adapter_and_base(std::move(source), to, to_folder, options);
  const FormatRow& from = row_of(source);
  const bool to_runtime = to.model != nullptr && &from != &to;
  take_from_pipeline(source, to.diffusion_target != nullptr, options);
  const bool writes_diffusion_gguf = to.diffusion_target != nullptr && selects_diffusion_model(source, options);

  // If the source's folder holds an adapter, that adapter is merged, unless the job has --raw or --parts, or writes a
  // folder to which the adapter's files can be copied. With --lora, those files are never copied.
  const bool can_keep_adapter = options.raw || options.parts || (to_folder && !to_runtime);
  const bool takes_own_adapter = lora::has_own_adapter(source) && (!options.lora.empty() || !can_keep_adapter);
  const std::string adapter = takes_own_adapter ? take_own_adapter(source, options) : options.lora;

  Translation translation = Translation::kNone;
  if (to_runtime && writes_diffusion_gguf) {
    translation = Translation::kFromDiffusionModel;
    attach_diffusers_config(source, options);
  } else if (to_runtime && !options.raw) {
    translation = translation_to_runtime(source, to, options);
  } else if (to_folder && to.model == nullptr && !options.raw) {
    translation = translation_to_folder(source, options);
  }

  // A models::Model is read from the source as it was opened. Any other job carries the source's keys along.
  if (translation != Translation::kFromFolder && translation != Translation::kToFolder) {
    if (&from != &to && from.before_export != nullptr) from.before_export(source);
    if (to.target->adapt_source != nullptr) to.target->adapt_source(source, &from == &to);
  }
  return {std::move(source),
          adapter.empty() ? std::nullopt : std::optional(open_adapter(adapter, options)),
          {from, to, to_folder, translation, !adapter.empty(), writes_diffusion_gguf},
          open_mmproj(translation, to_folder, options)};
}

std::string folder_of_source(const Archive& source) {
  if (source.files.empty()) return {};
  const std::string& file = source.files[0];
  return is_url(file) ? file.substr(0, file.rfind('/')) : parent_path(normal_path(file));
}

std::string model_name(const Archive& source) {
  std::string folder = folder_of_source(source);
  // Meta's repositories have the native layout in this subfolder.
  if (file_name_of(folder) == "original" && has_attachment(source.attachments, models::native::kParamsFile))
    folder = parent_path(folder);
  if (const std::string name = file_name_of(folder); folder.starts_with("hf://")) return name.substr(0, name.find('@'));
  // The Hugging Face cache keeps a repository's files in "models--owner--name/snapshots/hash".
  const std::string cached = file_name_of(parent_path(parent_path(folder)));
  const std::string name = file_name_of(parent_path(folder)) == "snapshots" && cached.starts_with("models--")
                               ? cached.substr(cached.rfind("--") + 2)
                               : file_name_of(folder);
  return is_utf8(name) ? name : "";
}

}  // namespace ferry
