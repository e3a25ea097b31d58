#include "models/hyperparameters.h"

#include <algorithm>

#include "base/fail.h"

namespace ferry::models {

Hyperparameters::Hyperparameters(Config config, std::string_view defaults, std::span<const Alias> aliases)
    : config_(std::move(config)), aliases_(aliases) {
  // transformers applies a key with the usual name last, so that one wins.
  for (const auto& [usual, own_name] : aliases_) {
    if (const Json* value = config_.find(usual)) config_.set(own_name, *value);
  }
  config_.add_defaults(parse_json(defaults, "the defaults", {}));
}

std::string_view Hyperparameters::own(std::string_view key) const {
  if (!read_.contains(key)) read_.emplace(key);
  const auto alias = std::ranges::find(aliases_, key, &Alias::usual);
  return alias == aliases_.end() ? key : alias->own;
}

const Json* Hyperparameters::find(std::string_view key) const { return config_.find(own(key)); }

uint64_t Hyperparameters::size(std::string_view key) const {
  const uint64_t value = count(key);
  if (value == 0) refuse(key, "above 0");
  return value;
}

float Hyperparameters::positive(std::string_view key) const {
  const float value = real(key);
  if (value <= 0) refuse(key, "above 0");
  return value;
}

uint64_t Hyperparameters::count(std::string_view key) const { return config_.count(own(key)).value_or(0); }
float Hyperparameters::real(std::string_view key) const { return config_.real(own(key)).value_or(0); }
bool Hyperparameters::flag(std::string_view key) const { return config_.flag(own(key)).value_or(false); }
std::string Hyperparameters::text(std::string_view key) const { return lower_case(trimmed(config_.text(own(key)))); }
std::span<const Json> Hyperparameters::list(std::string_view key) const { return config_.list(own(key)); }

uint64_t Hyperparameters::layers() const {
  constexpr uint64_t kMostLayers = 4096;
  const uint64_t layers = size("num_hidden_layers");
  if (layers > kMostLayers) refuse("num_hidden_layers", fmt::format("at most {}", kMostLayers));
  return layers;
}

std::vector<size_t> Hyperparameters::layer_kinds(std::string_view key,
                                                 std::initializer_list<std::string_view> kinds) const {
  std::vector<size_t> found;
  for (const Json& item : list(key))
    found.push_back(static_cast<size_t>(std::ranges::find(kinds, text_of(&item)) - kinds.begin()));
  if (found.size() == layers() && std::ranges::count(found, kinds.size()) == 0) return found;
  std::string wanted;
  for (const std::string_view kind : kinds) wanted += fmt::format("{}{}", wanted.empty() ? "" : " or ", kind);
  refuse(key, fmt::format("{}, {} times", wanted, layers()));
}

void Hyperparameters::set(std::string_view key, Json value) {
  stated_.set(own(key), value);
  config_.set(own(key), std::move(value));
}

void Hyperparameters::set_layer_kinds(std::string_view key, const std::vector<bool>& flags, std::string_view if_true,
                                      std::string_view if_false) {
  Json kinds = json_array();
  for (uint64_t i = 0; i < layers(); ++i) kinds.items.push_back(json_text(flags.at(i) ? if_true : if_false));
  set(key, std::move(kinds));
}

void Hyperparameters::set_count(std::string_view key, uint64_t count) {
  set(key, json_integer(static_cast<int64_t>(count)));
}

void Hyperparameters::refuse(std::string_view key, std::string_view wanted) const { config_.refuse(own(key), wanted); }

void Hyperparameters::require(bool holds, std::string_view otherwise) const {
  if (!holds) fail<FormatError>("{}: the config has {}", printable(config_.where()), otherwise);
}

}  // namespace ferry::models
