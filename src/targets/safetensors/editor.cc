// The keys of a safetensors file that its readers depend on.
#include "targets/safetensors/editor.h"

#include "base/fail.h"
#include "base/names.h"
#include "formats/safetensors/edit.h"
#include "io/config_file.h"
#include "io/paths.h"
#include "schemes/config.h"
#include "tensor/identical.h"
#include "tensor/value.h"
#include "tokenizers/chat_templates.h"

namespace ferry::safetensors {
namespace {

// diffusers records an adapter's ranks and alphas under this key.
constexpr std::string_view kAdapterSettingsKey = "lora_adapter_metadata";

void check_settings(const KeyChanges& keys) {
  if (!keys.must_fit) return;
  for (const EditReport::Change& change : keys.changes) {
    if (change.before && (schemes::is_settings_metadata(change.key) || change.key == kAdapterSettingsKey))
      inexact(keys.options, "the key {} says what the tensors mean, so they may be misread if it changes",
              quote(change.key));
  }
}

// transformers 4 and accelerate load weights that have no metadata, but refuse metadata that names no "format".
void keep_framework(const HeaderRequest& request, Metadata& after) {
  if (after.empty() || after.contains("format")) return;
  if (request.before.empty()) after.set("format", "pt");
  if (request.before.contains("format"))
    inexact(request.options, "accelerate and transformers 4 refuse weights that have metadata but no key \"format\"");
}

NewHead edit_header(const HeaderRequest& request, Metadata& after) {
  for (const auto& [key, value] : Metadata(after)) {
    if (value.get_if<std::string>() == nullptr) after.set(key, as_text(value));
  }
  if (glob_matches("*-[0-9]*-of-[0-9]*.safetensors", request.path))
    warn(request.options.on_warning, "each shard has metadata of its own, and only this shard's is edited");
  const std::string folder = folder_of(request.path) + '/';
  if (path_exists(folder + std::string(kConfigFile))) keep_framework(request, after);
  if (path_exists(folder + std::string(tokenizers::kSettingsFile)) &&
      !identical(request.before.find(tokenizers::kTemplateKey), after.find(tokenizers::kTemplateKey)) &&
      after.contains(tokenizers::kTemplateKey)) {
    inexact(request.options,
            "transformers takes a chat template from the model's folder, and not from its weights; save the template "
            "there as {}, or `convert` the folder with --chat-template",
            tokenizers::kTemplateFile);
  }
  return edited_header(request.source, request.before, after, request.options);
}

}  // namespace

constexpr Editor kEditor{.check = check_settings, .edit_header = edit_header};

}  // namespace ferry::safetensors
