// Copies a quantized checkpoint's layers without decoding them. A layer's parts are the tensors that it is stored as,
// such as its codes, scales and zero points.
#include <algorithm>

#include "base/fail.h"
#include "io/config_file.h"
#include "schemes/input_scales.h"
#include "schemes/layer.h"
#include "targets/safetensors/target.h"

namespace ferry::safetensors {
namespace {

// Returns "a.b." for "a.b.c.weight".
std::string parent_module(const std::string& weight) {
  const std::string module = weight.substr(0, weight.rfind('.'));
  return module.substr(0, module.rfind('.') + 1);
}

// Whether the part is AWQ's divisor of the layer's input, such as act.scales. Its name is not under the layer's, but
// under that of the activation function, which is a sibling module.
bool is_beside(const Tensor& part, const std::string& weight) {
  return part.name() != weight && schemes::is_activation_divisor(part);
}

Tensor renamed_part(const Tensor& part, const std::string& old_name, const std::string& new_name) {
  if (is_beside(part, old_name))
    return part.renamed(parent_module(new_name) + part.name().substr(parent_module(old_name).size()));
  if (part.name().starts_with(old_name)) return part.renamed(new_name + part.name().substr(old_name.size()));
  return part.renamed(schemes::name_of_part(new_name, part.name().substr(old_name.rfind('.') + 1)));
}

// Whether readers would still find the layer's parts if the layer were renamed to `name`. Readers derive the parts'
// names from the layer's, often by replacing the word "weight", so the new name must keep that word.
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

std::vector<OutputTensor> parts_of(const Tensor& tensor, const StoredLayer& layer) {
  const auto whole = std::make_shared<const MultipartTensor>(MultipartTensor{tensor, tensor.encoding()});
  std::vector<OutputTensor> parts;
  for (const Tensor& part : layer.parts) {
    parts.push_back(
        {.source = renamed_part(part, layer.name, tensor.name()), .encoding = part.encoding(), .part_of = whole});
  }
  return parts;
}

// Returns the quantization config that the output has to record, or null if the copied files already say enough.
std::shared_ptr<const std::string> config_to_record(const TypeRequest& request) {
  for (const Tensor& tensor : request.tensors) {
    const std::shared_ptr<const StoredLayer> layer = stored_layer(tensor);
    if (layer && layer->settings && (layer->settings_overridden || (layer->needs_settings && !request.writes_settings)))
      return layer->settings;
  }
  return nullptr;
}

void report_decoded(const std::vector<Tensor>& layers, std::string_view reason, const TypeRequest& request) {
  std::vector<std::string> names;
  for (const Tensor& layer : layers) {
    check_decodable(layer);
    names.push_back(layer.name());
  }
  if (names.empty()) return;
  if (!request.writes_settings)
    return warn(request.options.on_warning, "{}, so these are decoded to f32: {}", reason, quote_some(names));
  inexact(request.options,
          "{}, so {} would be decoded to f32, in a folder whose config says otherwise; --dtype decodes all", reason,
          quote_some(names));
}

}  // namespace

Assignment keep_parts(const TypeRequest& request) {
  const std::shared_ptr<const std::string> config = config_to_record(request);
  std::vector<Tensor> misnamed;
  std::vector<Tensor> of_other_config;
  std::vector<Tensor> unreadable;
  std::vector<Tensor> without_config;
  Assignment result;
  for (const Tensor& tensor : request.tensors) {
    std::vector<OutputTensor>& outputs = result.outputs.emplace_back();
    const std::shared_ptr<const StoredLayer> layer = stored_layer(tensor);
    if (!layer) continue;
    if (!can_take_name(*layer, tensor.name())) {
      misnamed.push_back(tensor);
    } else if (config && config != layer->settings && (!layer->settings || *config != *layer->settings)) {
      of_other_config.push_back(tensor);
    } else {
      outputs = parts_of(tensor, *layer);
      if (!layer->scheme) (layer->settings || request.writes_settings ? unreadable : without_config).push_back(tensor);
    }
  }

  report_decoded(misnamed, "their parts would not be known under the new names", request);
  report_decoded(of_other_config, "a file has only one quantization config", request);
  if (!without_config.empty()) {
    inexact(request.options, "the output lacks the quantization config that its layers need: {}",
            why_unreadable(without_config[0]));
  }
  if (!unreadable.empty()) {
    warn(request.options.on_warning, "copied the parts of {} that cannot be decoded, such as {}",
         count_of(unreadable.size(), "layer"), why_unreadable(unreadable[0]));
  }
  if (config) result.keys.set(std::string(schemes::kSettingsKey), *config);
  if (config && request.writes_settings)
    result.quantization_config = parse_config(*config, schemes::kSettingsKey, request.options.limits);
  return result;
}

}  // namespace ferry::safetensors
