#include "convert/bare_weights.h"

#include <algorithm>

#include "base/fail.h"
#include "base/names.h"
#include "io/config_file.h"
#include "models/gguf_keys.h"
#include "models/lora/lora.h"
#include "models/native/native.h"
#include "open/folder.h"
#include "remote/locate.h"
#include "transform/filter.h"

namespace ferry {
namespace {

// The names that transformers, Meta, Mistral and GGUF give to a language model's token embedding, and to the tensors of
// its first layer.
constexpr std::string_view kEmbeddings[] = {"*embed_tokens.weight", "*tok_embeddings.weight", "*word_embeddings.weight",
                                            "*wte.weight",          "*embed_in.weight",       "token_embd.weight"};
constexpr std::string_view kFirstLayers[] = {"*layers.0.*", "*layer.0.*", "h.0.*", "*.h.0.*", "blk.0.*"};
constexpr std::string_view kAdapterWeights[] = {"base_model.*.lora_A.weight", "base_model.*.lora_embedding_A"};
// The names under which transformers saves a model's weights, with their shards and variants.
constexpr std::string_view kWeightsFiles[] = {"model[.-]*safetensors*", "pytorch_model[.-]*bin*"};

bool matches_any(std::span<const std::string_view> globs, std::string_view name) {
  return std::ranges::any_of(globs, [&](std::string_view glob) { return glob_matches(glob, name); });
}

bool has_selected_tensor(const Archive& source, const SourceOptions& options, std::span<const std::string_view> globs) {
  NameFilter filter(options.include, options.exclude);
  return std::ranges::any_of(source.tensors, [&](const Tensor& tensor) {
    return matches_any(globs, tensor.name()) && filter.selects(tensor.name());
  });
}

bool names_architecture(const Archive& source, const SourceOptions& options) {
  return source.metadata.find(gguf_keys::kArchitecture) != nullptr || options.sets_architecture;
}

bool is_weights_of(const ModelFolder& folder, const Place& file) try {
  return find_weights(folder).file_name() == file.file_name();
} catch (const FormatError&) {
  return false;  // The folder has several sets of weights.
}

// Whether the folder's params.json describes the weights in `file`.
bool has_params_for(const ModelFolder& folder, const Place& file, const Archive& weights) {
  return weights.tensors.find(models::native::kEmbedding) != nullptr &&
         (folder.place / models::native::kParamsFile).is_file() &&
         (file.file_name().starts_with("consolidated") || is_weights_of(folder, file));
}

// Whether the folder's config.json describes the weights in `file`. `is_model` tells if they look like a language
// model.
bool has_config_for(const ModelFolder& folder, const Place& file, bool is_model) {
  const bool has_usual_name = matches_any(kWeightsFiles, lower_case(file.file_name()));
  if (!(is_model || (has_usual_name && file.is_local())) || !(folder.place / kConfigFile).is_file()) return false;
  if (!has_usual_name && !is_weights_of(folder, file)) return false;
  return is_model || read_config(*folder.open_config(), folder.limits).find("model_type") != nullptr;
}

}  // namespace

bool is_language_model(const Archive& source, const SourceOptions& options) {
  return has_selected_tensor(source, options, kEmbeddings) && has_selected_tensor(source, options, kFirstLayers);
}

void attach_model_folder(Archive& source, const SourceOptions& options) {
  if (source.files.empty() || !source.attachments.empty() || names_architecture(source, options)) return;
  const bool is_model = is_language_model(source, options);
  if (!is_model && !(options.include.empty() && options.exclude.empty())) return;
  const Place file = remote::locate(source.files[0], {.limits = options.limits, .poll = options.poll});
  const ModelFolder folder(file.parent(), options.limits);
  if (!(is_model && has_params_for(folder, file, source)) && !has_config_for(folder, file, is_model)) return;
  add_other_files(folder, source);
  // The user named the weights file, so an adapter that lies beside it is not part of the source.
  std::erase_if(source.attachments, [](const Attachment& other) { return lora::is_adapter_file(other.name); });
}

void refuse_bare_weights(const Archive& source, const SourceOptions& options) {
  if (source.format.empty() || names_architecture(source, options)) return;
  constexpr std::string_view kCure = "--raw moves the tensors as they are";
  if (has_attachment(source.attachments, lora::kSettingsFile) ||
      has_selected_tensor(source, options, kAdapterWeights)) {
    inexact(options,
            "the source is an adapter, so nothing would load the output; name its model with --base to get an adapter "
            "for llama.cpp, or convert that model and merge the adapter with --lora. {}",
            kCure);
  } else if (has_attachment(source.attachments, kModulesFile)) {
    inexact(options,
            "the folder has a {} but no {}, as that of a StaticEmbedding does, so nothing would load the output. {}",
            kModulesFile, kConfigFile, kCure);
  } else if (!is_language_model(source, options)) {
    return;
  } else if (has_attachment(source.attachments, models::native::kParamsFile)) {
    inexact(options,
            "the source has Meta's or Mistral's own layout, but is no text model with a {}, so nothing would load "
            "the output. {}",
            models::native::kEmbedding, kCure);
  } else {
    inexact(options,
            "the source is a model's weights without its {} or {}, so nothing would load the output; convert the "
            "folder that has both. {}",
            kConfigFile, models::native::kParamsFile, kCure);
  }
}

}  // namespace ferry
