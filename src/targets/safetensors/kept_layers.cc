#include "targets/safetensors/kept_layers.h"

#include <algorithm>

#include "base/fail.h"
#include "schemes/input_scales.h"
#include "schemes/layer.h"

namespace ferry {
namespace {

// "a.b." for "a.b.c.weight".
std::string parent_module(const std::string& weight) {
  const std::string module = weight.substr(0, weight.rfind('.'));
  return module.substr(0, module.rfind('.') + 1);
}

// AWQ's divisors are named after the activation function beside the layer.
bool is_beside(const Tensor& part, const std::string& weight) {
  return part.name() != weight && schemes::is_activation_divisor(part);
}

Tensor renamed_part(const Tensor& part, const std::string& old_name, const std::string& new_name) {
  if (is_beside(part, old_name))
    return part.renamed(parent_module(new_name) + part.name().substr(parent_module(old_name).size()));
  if (part.name().starts_with(old_name)) return part.renamed(new_name + part.name().substr(old_name.size()));
  return part.renamed(schemes::name_of_part(new_name, part.name().substr(old_name.rfind('.') + 1)));
}

// Parts are known by their names, some of which stand in place of the word "weight".
bool can_take_name(const StoredLayer& layer, const std::string& name) {
  const auto is_weight = [](const std::string& text) { return !schemes::name_of_part(text, "weight").empty(); };
  const bool loses_word =
      (is_weight(layer.name) && !is_weight(name)) || (layer.name.ends_with("weight") && !name.ends_with("weight"));
  const bool loses_divisors = std::ranges::any_of(layer.parts, [&](const Tensor& part) {
    return is_beside(part, layer.name) &&
           std::ranges::count(schemes::weights_scaled_by(renamed_part(part, layer.name, name)), name) == 0;
  });
  return name == layer.name || (!layer.named_in_settings && !loses_word && !loses_divisors);
}

}  // namespace

KeptLayers::KeptLayers(const ConvertOptions& options, std::span<const Tensor> tensors, bool settings_travel)
    : options_(options), settings_travel_(settings_travel) {
  for (const Tensor& tensor : tensors) {
    const std::shared_ptr<const StoredLayer> layer = stored_layer(tensor);
    if (layer && !settings_ && (layer->settings_overridden || (layer->needs_settings && !settings_travel)))
      settings_ = layer->settings;
  }
}

std::optional<OutputTensor> KeptLayers::choose(const Tensor& tensor) {
  const std::shared_ptr<const StoredLayer> layer = stored_layer(tensor);
  if (!layer) return std::nullopt;
  if (!can_take_name(*layer, tensor.name())) {
    misnamed_.push_back(tensor.name());
    return std::nullopt;
  }
  if (settings_ && settings_ != layer->settings && (!layer->settings || *settings_ != *layer->settings)) {
    at_odds_.push_back(tensor.name());
    return std::nullopt;
  }
  if (!layer->scheme) (layer->settings || settings_travel_ ? unreadable_ : without_settings_).push_back(tensor);
  return OutputTensor{tensor, tensor.encoding()};
}

std::vector<OutputTensor> KeptLayers::parts_of(const OutputTensor& layer) const {
  const std::shared_ptr<const StoredLayer> stored = stored_layer(layer.source);
  const auto whole = std::make_shared<const MultipartTensor>(MultipartTensor{layer.source, layer.encoding});
  std::vector<OutputTensor> parts;
  for (const Tensor& part : stored->parts)
    parts.push_back(
        {.source = renamed_part(part, stored->name, layer.name()), .encoding = part.encoding(), .part_of = whole});
  return parts;
}

void KeptLayers::warn_of_departures() const {
  const WarningHandler& handler = options_.on_warning;
  const auto report_decoded = [&](const std::vector<std::string>& names, std::string_view reason) {
    if (names.empty()) return;
    if (!settings_travel_) return warn(handler, "{}, so these are decoded to f32: {}", reason, quote_some(names));
    inexact(options_, "{}, so {} would be decoded to f32, in a folder whose config says otherwise; --dtype decodes all",
            reason, quote_some(names));
  };
  report_decoded(misnamed_, "their parts would not be known under the new names");
  report_decoded(at_odds_, "a file has only one quantization config");
  if (!without_settings_.empty()) {
    inexact(options_, "the output lacks the quantization config that its layers need: {}",
            why_unreadable(without_settings_[0]));
  }
  if (!unreadable_.empty()) {
    warn(handler, "copied the parts of {} that cannot be decoded, such as {}", count_of(unreadable_.size(), "layer"),
         why_unreadable(unreadable_[0]));
  }
}

std::optional<Json> KeptLayers::settings() const {
  if (!settings_ || !settings_travel_) return std::nullopt;
  return parse_config(*settings_, schemes::kSettingsKey, options_.limits);
}

void KeptLayers::label(Metadata& metadata) const {
  if (settings_) metadata.set(std::string(schemes::kSettingsKey), *settings_);
}

}  // namespace ferry
