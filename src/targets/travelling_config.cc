#include "targets/travelling_config.h"

#include <algorithm>

#include "base/fail.h"
#include "encodings/folded.h"
#include "models/hf/transformers.h"
#include "schemes/config.h"
#include "schemes/settings.h"
#include "tensor/transposed.h"

namespace ferry {
namespace {

bool holds_only_settings(const Attachment& file) { return std::ranges::count(schemes::kSettingsFiles, file.name) != 0; }

}  // namespace

TravellingConfig::TravellingConfig(const Archive& source, const ConvertOptions& options, bool to_folder, bool decodes,
                                   bool encodes)
    : source_(source), options_(options), to_folder_(to_folder), drops_settings_(decodes || encodes) {
  const auto file = std::ranges::find(source.attachments, kConfigFile, &Attachment::name);
  if (file == source.attachments.end() || !(encodes || (to_folder && (decodes || options.dtype)))) return;
  try {
    json_ = read_config(*file->open(), options.limits);
  } catch (const RemoteError&) {
    throw;
  } catch (const Error& error) {
    if (encodes || decodes) throw;
    inexact(options, "{} cannot be read, so it cannot be made to name the new dtype: {}", kConfigFile, error.what());
  }
  if (encodes && !decodes && schemes::has_settings(*json_)) {
    fail<UnsupportedError>(
        "{} has a quantization config, but no layer was decoded; leave out --parts if you gave it, or, if the weights "
        "are plain, remove that config",
        kConfigFile);
  }
}

void TravellingConfig::carry_settings(Metadata& metadata) const {
  if (to_folder_) return;
  const auto open_beside = [&](std::string_view name) { return open_attachment(source_.attachments, name); };
  const Json override = schemes::parse_override({.quantization_config = options_.quantization_config});
  try {
    const schemes::Settings settings(open_beside, metadata, override, options_.limits);
    if (!settings.empty()) metadata.set(std::string(schemes::kSettingsKey), *settings.json());
  } catch (const FormatError& error) {
    if (options_.parts)
      inexact(options_, "the output lacks any quantization config that its parts need: {}", error.what());
  }
}

bool TravellingConfig::settings_travel() const {
  return to_folder_ && std::ranges::any_of(source_.attachments, [](const Attachment& file) {
           return file.name == kConfigFile || holds_only_settings(file);
         });
}

void TravellingConfig::restore_axes(std::span<Tensor> tensors) const {
  if (!travels() || !drops_settings_) return;
  const transformers::Model model(*json_);
  // Their libraries turn a Conv1D into a linear layer.
  const Encoding swapping[] = {kGptq, kAwq, kNf4, kFp4, kBnbInt8};
  for (Tensor& tensor : tensors) {
    if (tensor.shape().size() == 2 && std::ranges::count(swapping, tensor.encoding()) != 0 &&
        model.is_conv1d(tensor.name()))
      tensor = transposed(tensor);
  }
}

std::vector<Attachment> TravellingConfig::with_overridden_settings(const Json& settings) const {
  std::vector<Attachment> files = source_.attachments;
  for (Attachment& file : files) {
    if (file.name != kConfigFile && !holds_only_settings(file)) continue;
    Json contents = read_config(*file.open(), options_.limits);
    const auto inner = std::ranges::find(contents.items, schemes::kSettingsKeys[0], &Json::key);
    if (file.name == kConfigFile) {
      schemes::update_config(contents, settings);
    } else {
      schemes::update_settings(inner != contents.items.end() ? *inner : contents, settings);
    }
    file = json_attachment(file.name, contents);
  }
  return files;
}

std::vector<Attachment> TravellingConfig::attachments(const std::optional<Json>& settings) const {
  if (settings && !drops_settings_) return with_overridden_settings(*settings);
  std::vector<Attachment> files = source_.attachments;
  if (drops_settings_) std::erase_if(files, holds_only_settings);
  if (!travels()) return files;
  Json config = *json_;
  bool changed = drops_settings_ && schemes::remove_settings(config);
  changed |= options_.dtype && schemes::set_dtype(config, *options_.dtype);
  if (settings) schemes::set_settings(config, *settings);
  if (changed || settings)
    *std::ranges::find(files, kConfigFile, &Attachment::name) = json_attachment(kConfigFile, config);
  return files;
}

}  // namespace ferry
