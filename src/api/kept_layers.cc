#include "api/kept_layers.h"

#include "base/fail.h"
#include "schemes/layer.h"

namespace ferry {
namespace {

// Parts are known by their names, some of which stand in place of the word "weight".
bool can_take_name(const StoredLayer& layer, const std::string& name) {
  const auto is_weight = [](const std::string& text) { return !schemes::name_of_part(text, "weight").empty(); };
  const bool loses_word =
      (is_weight(layer.name) && !is_weight(name)) || (layer.name.ends_with("weight") && !name.ends_with("weight"));
  return name == layer.name || (!layer.named_in_settings && !loses_word);
}

Tensor renamed_part(const Tensor& part, const std::string& old_name, const std::string& new_name) {
  if (part.name().starts_with(old_name)) return part.renamed(new_name + part.name().substr(old_name.size()));
  return part.renamed(schemes::name_of_part(new_name, part.name().substr(old_name.rfind('.') + 1)));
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
  if (!layer->scheme) unreadable_.push_back(tensor);
  return OutputTensor{tensor, tensor.encoding()};
}

std::vector<OutputTensor> KeptLayers::parts_of(const OutputTensor& layer) const {
  const std::shared_ptr<const StoredLayer> stored = stored_layer(layer.source);
  const auto whole = std::make_shared<const Whole>(Whole{layer.source, layer.encoding});
  std::vector<OutputTensor> parts;
  for (const Tensor& part : stored->parts)
    parts.push_back(
        {.source = renamed_part(part, stored->name, layer.name()), .encoding = part.encoding(), .whole = whole});
  return parts;
}

void KeptLayers::warn_of_departures() const {
  const WarningHandler& handler = options_.on_warning;
  if (!misnamed_.empty())
    warn(handler, "their parts would not be known under the new names, so these are decoded to f32: {}",
         quote_some(misnamed_));
  if (!at_odds_.empty())
    warn(handler, "a file has one quantization config, so these, which had another, are decoded to f32: {}",
         quote_some(at_odds_));
  if (settings_ && settings_travel_)
    warn(handler,
         "the config is copied as it is; the keys of --quantization-config go only into the weights' metadata");
  if (!unreadable_.empty()) {
    warn(handler, "copied the parts of {} that cannot be decoded, such as {}", count_of(unreadable_.size(), "layer"),
         why_unreadable(unreadable_[0]));
  }
}

void KeptLayers::label(Metadata& metadata) const {
  if (settings_) metadata.set(std::string(schemes::kSettingsKey), *settings_);
}

}  // namespace ferry
