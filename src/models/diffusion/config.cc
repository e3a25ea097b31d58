#include "models/diffusion/config.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "tensor/value.h"

namespace ferry::diffusion {
namespace {

std::string recorded_key(const Architecture& architecture, std::string_view setting) {
  return fmt::format("{}.tensorferry.{}", architecture.name, setting);
}

// Compares numbers by their values, whatever their spellings.
bool is_same_setting(const Json& a, const Json& b) {
  if (a.kind != b.kind) return false;
  if (a.kind == Json::Kind::kNumber) return parse_number<double>(a.text) == parse_number<double>(b.text);
  return a.text == b.text && std::ranges::equal(a.items, b.items, is_same_setting);
}

std::string shown(const Json& value) { return printable(first_code_points(value.dump(), 60)); }

}  // namespace

std::vector<std::string> record_config(const Architecture& architecture, const TensorList& tensors,
                                       const Config& config, Metadata& metadata, const Leniency& leniency) {
  const DiffusersForm& form = *architecture.diffusers;
  const Settings settings = form.settings(tensors);
  const bool has_released_size = std::ranges::count(form.released_hidden_sizes, settings.hidden_size) != 0;
  std::vector<std::string> unusual;
  for (const Setting& setting : settings.keys) {
    metadata.erase(recorded_key(architecture, setting.key));
    const Json* given = config.find(setting.key);
    if (given == nullptr || setting.kind == Setting::kImplied) continue;
    if (setting.value && is_same_setting(*given, *setting.value)) continue;
    const std::string what = fmt::format("{} sets {} to {}", printable(config.where()), setting.key, shown(*given));
    if (setting.kind == Setting::kShape) {
      inexact(leniency, "{}, but the tensors are those of a model with {}", what,
              shown(setting.value.value_or(Json())));
      continue;
    }
    metadata.set(recorded_key(architecture, setting.key), given->dump());
    if (setting.kind == Setting::kHarmless) continue;
    if (has_released_size) {
      inexact(leniency, "{}, but ComfyUI and diffusers would assume the released models' value", what);
    } else {
      unusual.emplace_back(setting.key);
    }
  }
  return unusual;
}

Json diffusers_config(const Architecture& architecture, const TensorList& tensors, const Metadata& metadata,
                      const Limits& limits, const Leniency& leniency) {
  const Settings settings = architecture.diffusers->settings(tensors);
  Json config = json_object({{kClassKey, json_text(settings.class_name)}});
  for (const Setting& setting : settings.keys) {
    const std::string key = recorded_key(architecture, setting.key);
    const bool may_be_recorded = setting.kind == Setting::kAssumed || setting.kind == Setting::kHarmless;
    if (const Value* recorded = metadata.find(key); recorded != nullptr && may_be_recorded) {
      config.set(setting.key, parse_json(as_text(*recorded), "metadata key " + key, limits));
    } else if (setting.value) {
      config.set(setting.key, *setting.value);
    } else {
      inexact(leniency, "config.json needs {}, which the tensors do not tell; give it with --metadata {}=VALUE",
              setting.key, key);
    }
  }
  const Json* heads = config.find("num_attention_heads");
  const Json* head_dim = config.find("attention_head_dim");
  if (heads != nullptr && head_dim != nullptr &&
      saturating_mul(heads->as_unsigned().value_or(0), head_dim->as_unsigned().value_or(0)) != settings.hidden_size) {
    fail<FormatError>("num_attention_heads is {} and attention_head_dim is {}, but the hidden size is {}",
                      shown(*heads), shown(*head_dim), settings.hidden_size);
  }
  return config;
}

}  // namespace ferry::diffusion
