#include "schemes/settings.h"

#include <algorithm>

#include "base/fail.h"
#include "base/names.h"

namespace ferry::schemes {
namespace {

constexpr size_t kMostChoices = 16;  // The limit on distinct widths, group sizes or blocks. Every layer tries each.

Json object_in(const Metadata& metadata, std::string_view key, const Limits& limits) {
  const Value* value = metadata.find(key);
  const auto* text = value == nullptr ? nullptr : value->get_if<std::string>();
  return text == nullptr ? Json() : parse_config(*text, fmt::format("the metadata {}", key), limits);
}

std::optional<uint64_t> count_in(const Json& value) {
  const std::optional<int64_t> number = integer_of(&value);
  return number > 0 ? std::optional(static_cast<uint64_t>(*number)) : std::nullopt;
}

// Parses a block size that is written as [128, 128] or as "128x128".
std::optional<std::array<uint64_t, 2>> block_in(const Json& value) {
  std::vector<Json> sides = value.items;
  const std::string text = text_of(&value);
  if (const size_t x = text.find('x'); x != std::string::npos)
    sides = {json_text(text.substr(0, x)), json_text(text.substr(x + 1))};
  if (sides.size() != 2) return std::nullopt;
  const std::array block{count_in(sides[0]).value_or(0), count_in(sides[1]).value_or(0)};
  return block[0] != 0 && block[1] != 0 ? std::optional(block) : std::nullopt;
}

template <class T>
void add_choice(std::set<T>& choices, const std::optional<T>& choice) {
  if (choice) choices.insert(*choice);
  if (choices.size() > kMostChoices)
    fail<UnsupportedError>("the quantization config has over {} sizes of group, block or code", kMostChoices);
}

}  // namespace

bool holds_settings(const Json& member) {
  if (member.kind != Json::Kind::kObject || std::ranges::count(kSettingsKeys, member.key) == 0) return false;
  return member.key != kSettingsKeys[0] || member.find("bits") != nullptr || member.find("group_size") != nullptr;
}

Json parse_override(const OpenOptions& options) {
  try {
    const std::string& text = options.quantization_config;
    return text.empty() ? Json() : parse_config(text, "--quantization-config", options.limits);
  } catch (const FormatError& error) {
    fail<std::invalid_argument>(R"({}; give the text of an object, such as '{{"bits": 4}}')", error.what());
  }
}

Settings::Settings(const OpenBeside& open, const Metadata& metadata, const Json& override, const Limits& limits) {
  for (const std::string_view name : kSettingsFiles) {
    const std::shared_ptr<const Source> file = open(name);
    if (!file) continue;
    const Json root = read_config(*file, limits);
    const Json* inner = root.find("quantization");  // ModelOpt nests its settings under this key.
    merge(inner != nullptr ? *inner : root);
  }
  if (const std::shared_ptr<const Source> file = open(kConfigFile)) merge_config(read_config(*file, limits));
  merge(object_in(metadata, kSettingsKey, limits));
  merge(override);

  method_ = replace_all(text("quant_method"), "_", "-");
  method_.erase(0, method_.rfind('.') + 1);  // An enum may have been saved as "QuantizationMethod.GPTQ".
  if (method_.empty() && find("quant_algo") != nullptr) method_ = "modelopt";
  Json all = json_object();
  for (const auto& [key, value] : members_) all.items.push_back(value);
  std::ranges::sort(all.items, {}, &Json::key);
  collect(all);
  json_ = std::make_shared<const std::string>(all.dump());

  const Json comfy = object_in(metadata, kComfyKey, limits);
  if (const Json* layers = comfy.find("layers")) {
    for (const Json& layer : layers->items) comfy_layers_[layer.key] = layer;
  }
}

const Json* Settings::find(const std::string& key) const {
  const auto found = members_.find(key);
  return found == members_.end() ? nullptr : &found->second;
}

const Json* Settings::comfy_layer(std::string_view layer) const {
  constexpr int kMostPrefixes = 4;
  for (int prefixes = 0; prefixes <= kMostPrefixes && !comfy_layers_.empty(); ++prefixes) {
    if (const auto found = comfy_layers_.find(std::string(layer)); found != comfy_layers_.end()) return &found->second;
    layer.remove_prefix(layer.find('.') + 1);
  }
  return nullptr;
}

void Settings::merge(const Json& object) {
  if (object.kind != Json::Kind::kObject) return;
  const auto set = [&](std::string_view key, const Json* value) {
    if (value != nullptr && value->kind != Json::Kind::kNull) (members_[std::string(key)] = *value).key = key;
  };
  for (const auto& [older, newer] : kOlderNames) set(newer, object.find(older));
  for (const Json& member : object.items) set(member.key, &member);
}

// Searches the nested configs too, since a multimodal model may keep the settings in its text_config.
void Settings::merge_config(const Json& config) {
  for (const Json& member : config.items) {
    if (member.key.ends_with("_config") && member.key != "text_config") merge_config(member);
  }
  if (const Json* language = config.find("text_config")) merge_config(*language);
  for (const std::string_view key : kSettingsKeys) {
    if (const Json* own = config.find(key); own != nullptr && holds_settings(*own)) merge(*own);
  }
  if (const Json* bits = config.find(kBitsKey); integer_of(bits) > 0) members_[bits->key] = *bits;
}

void Settings::collect(const Json& value) {
  if (value.key.ends_with("_activations") || value.key == "kv_cache_scheme") return;
  if (value.key == "bits" || value.key == "num_bits") add_choice(bit_widths_, count_in(value));
  if (value.key == "group_size") add_choice(group_sizes_, count_in(value));
  if (value.key == "weight_block_size" || value.key == "block_structure") add_choice(blocks_, block_in(value));
  if (value.key == "weights" && !value.items.empty()) {
    symmetries_.insert(flag_of(value.find("symmetric")).value_or(true));
    const std::string order = text_of(value.find("actorder"));
    act_orders_.insert(order == "group" || order == "dynamic" || order == "true");
  }
  if (const std::optional<bool> ordered = flag_of(value.find("desc_act")))
    act_orders_.insert(*ordered && !flag_of(value.find("static_groups")).value_or(false));
  for (const Json& item : value.items) collect(item);
}

}  // namespace ferry::schemes
