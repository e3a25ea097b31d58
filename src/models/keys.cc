#include "models/keys.h"

#include <algorithm>
#include <cmath>

#include "models/gguf_keys.h"
#include "models/weight_checker.h"

namespace ferry::models {
namespace {

std::optional<float> number_in(const Value& value) { return parse_number<float>(value.to_json()); }

// Compares numbers by value, whatever their types, and allows for the rounding of another converter's arithmetic.
bool agree(const Value& a, const Value& b) {
  const std::optional<float> x = number_in(a);
  const std::optional<float> y = number_in(b);
  if (!x || !y) return a.to_json() == b.to_json();
  return b.get_if<float>() != nullptr ? std::abs(*x - *y) <= 1e-6F * std::abs(*y) : x == y;
}

// Whether a hyperparameter that config.json cannot hold has a value that leaves the model's computation unchanged.
bool is_neutral(std::string_view name, const Value& value, const Hyperparameters& config) {
  const std::optional<float> number = number_in(value);
  const auto equals = [&](std::string_view key) { return number == config.real(key); };
  if (name.ends_with("_length_swa") || name == "rope.dimension_count_swa") return equals("head_dim");
  if (name == "rope.freq_base_swa") return equals("rope_theta");
  if (name == "expert_feed_forward_length" && equals("intermediate_size")) return true;
  if (name == "attention.scale" && number == 1 / std::sqrt(config.real("head_dim"))) return true;
  constexpr std::string_view kNeutralAtOne[] = {"embedding_scale",        "residual_scale",     "logit_scale",
                                                "expert_weights_scale",   "expert_gating_func", "expert_group_count",
                                                "expert_group_used_count"};
  return number == 0.0F || (number == 1.0F && std::ranges::count(kNeutralAtOne, name) != 0);
}

}  // namespace

Keys::Keys(Model& model, const Context& context, bool is_for_gguf, const TensorList* folder,
           std::span<const Attachment> files)
    : Leniency(is_for_gguf ? Leniency::of(context) : Leniency{true}),
      model_(model),
      network_(model),
      config_(&model.config),
      context_(context),
      folder_(folder),
      files_(files),
      gguf_(nullptr),
      prefix_(fmt::format("{}.", model.family->architecture)) {}

Keys::Keys(Model& model, const Context& context, const Archive& gguf) : Keys(model, context, true) { gguf_ = &gguf; }

Keys::Keys(Network& tower, Model& model, const Context& context, const Archive* mmproj, const TensorList* tensors)
    : Leniency(Leniency::of(context)),
      model_(model),
      network_(tower),
      config_(&tower.config),
      context_(context),
      folder_(tensors),
      gguf_(mmproj),
      prefix_("clip.vision."),
      is_tower_(true) {}

Keys Keys::with(Hyperparameters& config) const {
  Keys other = *this;
  other.config_ = &config;
  return other;
}

Keys Keys::for_audio(Hyperparameters& config) const {
  Keys audio = with(config);
  audio.prefix_ = "clip.audio.";
  audio.record_ = std::make_shared<Record>();
  return audio;
}

uint64_t Keys::size(std::string_view key, std::string_view gguf, std::optional<uint64_t> assumed) {
  to_gguf() ? set_count(gguf, config().size(key)) : config().set_count(key, get_size(gguf, assumed));
  return config().size(key);
}

float Keys::positive(std::string_view key, std::string_view gguf, std::optional<float> assumed) {
  if (from_gguf() && !(get<float>(gguf).value_or(assumed.value_or(0)) > 0))
    fail<FormatError>("metadata key {} is missing, or not above 0", quote(full_name(gguf)));
  real(key, gguf, assumed.value_or(0));
  return config().positive(key);
}

uint64_t Keys::count(std::string_view key, std::string_view gguf, uint64_t assumed) {
  if (to_gguf()) set_count(gguf, config().count(key));
  if (from_gguf()) config().set_count(key, find(gguf) != nullptr ? *get<uint32_t>(gguf) : assumed);
  return config().count(key);
}

float Keys::real(std::string_view key, std::string_view gguf, float assumed) {
  const float value = to_gguf() ? config().real(key) : get<float>(gguf).value_or(assumed);
  if (!std::isfinite(value)) fail<FormatError>("metadata key {} is {}", quote(full_name(gguf)), value);
  to_gguf() ? set(gguf, value) : config().set(key, json_real(value));
  return value;
}

bool Keys::flag(std::string_view key, std::string_view gguf, bool assumed) {
  to_gguf() ? set(gguf, config().flag(key)) : config().set(key, json_flag(get<bool>(gguf).value_or(assumed)));
  return config().flag(key);
}

float Keys::positive_or_null(std::string_view key, std::string_view gguf, float assumed) {
  if (to_gguf() ? config().has(key) : get<float>(gguf).value_or(assumed) != 0) return positive(key, gguf, assumed);
  if (from_gguf()) config().set(key, Json());
  if (to_gguf() && assumed != 0)
    inexact(*this, "GGUF cannot say that there is no {}, and llama.cpp takes {}", key, assumed);
  return 0;
}

void Keys::multiplier(std::string_view key, std::string_view gguf, float assumed) {
  if (from_gguf() && get<float>(gguf).value_or(0) == 0) return config().set(key, json_real(assumed));
  positive(key, gguf);
}

bool Keys::flag_of_tensor(std::string_view key, std::string_view tensor) {
  if (from_gguf()) config().set(key, json_flag(find_tensor(tensor) != nullptr));
  return config().flag(key);
}

void Keys::refuse_variant(std::string_view key, std::string_view runs_with) const {
  const Json* value = config().find(key);
  const std::string text = value == nullptr ? "null" : value->items.empty() ? value->text : value->dump();
  inexact(context_, "the output cannot hold the {} {}, and runs with {}", key, quote(text), runs_with);
}

void Keys::fixed(std::string_view key, std::initializer_list<std::string_view> synonyms) {
  if (std::ranges::count(synonyms, text_of(config().find(key))) != 0) return;
  if (from_gguf()) return config().set(key, json_text(*synonyms.begin()));
  if (config().has(key)) refuse_variant(key, *synonyms.begin());
}

void Keys::fixed_flag(std::string_view key, bool value) {
  if (config().flag(key) == value) return;
  from_gguf() ? config().set(key, json_flag(value)) : refuse_variant(key, value ? "true" : "false");
}

void Keys::fixed_count(std::string_view key, uint64_t value) {
  if (config().has(key) ? config().count(key) == value : to_gguf()) return;
  from_gguf() ? config().set_count(key, value) : refuse_variant(key, std::to_string(value));
}

void Keys::fixed_real(std::string_view key, float value) {
  if (config().has(key) ? config().real(key) == value : to_gguf()) return;
  from_gguf() ? config().set(key, json_real(value)) : refuse_variant(key, fmt::format("{}", value));
}

void Keys::fixed_empty(std::string_view key) {
  const Json* value = config().find(key);
  if (value == nullptr || (value->text.empty() && value->items.empty())) return;
  from_gguf() ? config().set(key, Json()) : refuse_variant(key, "none");
}

void Keys::derived(std::string_view gguf, uint64_t value, std::optional<uint64_t> assumed) {
  if (to_gguf()) return set_count(gguf, value);
  derived_value(gguf, value, assumed ? std::optional<Value>(*assumed) : std::nullopt);
}

void Keys::derived_value(std::string_view gguf, const Value& value, const std::optional<Value>& assumed) {
  if (to_gguf()) return set(gguf, value);
  const Value* stored = find(gguf);
  if (!agree(stored != nullptr ? *stored : assumed.value_or(value), value)) record_->lost.push_back(full_name(gguf));
}

void Keys::ignore(std::initializer_list<std::string_view> ggufs) { record_->named.insert(ggufs.begin(), ggufs.end()); }

void Keys::set(std::string_view gguf, Value value) { network_.keys.set(full_name(gguf), std::move(value)); }

void Keys::set_count(std::string_view gguf, uint64_t count) {
  config().require(count <= UINT32_MAX, fmt::format("sizes that make {} too large", full_name(gguf)));
  set(gguf, static_cast<uint32_t>(count));
}

void Keys::set_per_layer(std::string_view gguf, std::span<const uint64_t> counts) {
  config().require(std::ranges::max(counts) <= INT32_MAX, fmt::format("sizes that make {} too large", full_name(gguf)));
  set(gguf, std::vector<int32_t>(counts.begin(), counts.end()));
}

const Value* Keys::find(std::string_view gguf) {
  record_->named.emplace(gguf);
  return metadata().find(full_name(gguf));
}

uint64_t Keys::get_size(std::string_view gguf, std::optional<uint64_t> assumed) {
  const uint64_t size = find(gguf) != nullptr ? *get<uint32_t>(gguf) : assumed.value_or(0);
  if (size > INT32_MAX) fail<FormatError>("metadata key {} is {}, which is too large", quote(full_name(gguf)), size);
  if (size == 0) fail<FormatError>("metadata key {} is missing, or not above 0", quote(full_name(gguf)));
  return size;
}

std::vector<uint64_t> Keys::get_per_layer(std::string_view gguf, uint64_t layers, uint64_t assumed) {
  const Value* value = find(gguf);
  if (value == nullptr || !value->type_name().ends_with("[]"))
    return std::vector<uint64_t>(layers, value != nullptr ? *get<uint32_t>(gguf) : assumed);
  const auto counts = metadata().require<std::vector<uint32_t>>(full_name(gguf));
  if (counts.size() != layers)
    fail<FormatError>("metadata key {} needs an item for each layer", quote(full_name(gguf)));
  return {counts.begin(), counts.end()};
}

const Tensor* Keys::find_tensor(std::string_view name) const {
  return from_gguf() ? gguf_->tensors.find(name) : nullptr;
}

const Tensor* Keys::folder_tensor(std::string_view name) const {
  if (folder_ == nullptr) return nullptr;
  const std::string ending = fmt::format(".{}", name);
  const auto is_it = [&](const Tensor& tensor) { return tensor.name() == name || tensor.name().ends_with(ending); };
  const auto found = std::find_if(folder_->begin(), folder_->end(), is_it);
  return found != folder_->end() ? &*found : nullptr;
}

void Keys::set_vector(std::string_view name, std::vector<float> values) {
  const Shape shape = {values.size()};
  network_.key_tensors.push_back(Tensor::from_vector(std::string(name), shape, std::move(values)));
}

std::vector<float> Keys::get_vector(std::string_view name, uint64_t size) {
  const Tensor* tensor = find_tensor(name);
  if (tensor == nullptr) return {};
  check_holds_floats(*tensor, context_);
  if (tensor->shape() != Shape{size}) {
    fail<FormatError>("{}: tensor {} has the shape {}, but the metadata makes it [{}]", printable(context_.where),
                      quote(name), format_shape(tensor->shape()), size);
  }
  network_.key_tensors.push_back(*tensor);
  return tensor->to_vector<float>();
}

void Keys::map_all() {
  model_.family->keys(*this);
  if (!config().was_read("is_causal")) causality_and_pooling(*this);
  if (!record_->named.contains(kPoolingKey)) pooling_keys(*this);
  if (to_gguf()) return refuse_other_settings();
  refuse_other_keys();
  for (const auto& [key, value] : metadata()) {
    if (key.starts_with(prefix_)) network_.keys.set(key, value);
  }
}

// Most keys of config.json do not affect the computation, so only those that are known to are checked. Granite differs
// from Llama only in its multipliers, and transformers applies per_layer_config in any family.
void Keys::refuse_other_settings() {
  for (const std::string_view key : {"embedding_multiplier", "residual_multiplier", "logits_scaling"}) {
    if (!config().was_read(key)) fixed_real(key, 1);
  }
  for (const std::string_view key : {"attention_multiplier", "per_layer_config"}) {
    if (!config().was_read(key)) fixed_empty(key);
  }
}

// A tower's keys are listed under their full names, and a text model's without their architecture.
bool Keys::is_known(std::string_view key) const {
  return is_tower_ ? gguf_keys::type_of(key, "").has_value() : gguf_keys::is_hyperparameter(key.substr(prefix_.size()));
}

// Keys that llama.cpp does not know are ignored.
void Keys::refuse_other_keys() const {
  constexpr std::string_view kHarmless[] = {"attention.layer_norm_epsilon", "tensor_data_layout"};
  std::vector<std::string> others = record_->lost;
  for (const auto& [key, value] : metadata()) {
    if (!key.starts_with(prefix_)) continue;
    const std::string_view name = std::string_view(key).substr(prefix_.size());
    if (is_known(key) && !record_->named.contains(name) && std::ranges::count(kHarmless, name) == 0 &&
        !is_neutral(name, value, config()))
      others.push_back(key);
  }
  if (!others.empty())
    inexact(*this, "{} cannot hold these keys, so the model may run differently: {}", kConfigFile, quote_some(others));
}

void pooling_keys(Keys& keys) {
  Model& model = keys.model();
  keys.ignore({kPoolingKey});
  if (model.pooling.mode == Pooling::Mode::kRank) return;  // `classifier_keys` has mapped it.
  if (keys.to_gguf()) return pooling_to_gguf(model.pooling, keys.full_name(""), model.keys);
  model.pooling = pooling_from_gguf(keys.metadata(), keys.full_name(""), keys);
}

void causality_and_pooling(Keys& keys) {
  constexpr std::string_view kCausalKey = "attention.causal";
  const bool is_causal = is_causal_in(keys.config()) && keys.get<bool>(kCausalKey) != false;
  if (!is_causal) keys.to_gguf() ? keys.set(kCausalKey, false) : keys.config().set("is_causal", json_flag(false));
  pooling_keys(keys);
}

}  // namespace ferry::models
