#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "recipes/gguf_layout.h"
#include "recipes/inventory.h"

namespace ferry::recipes {
namespace {

const Recipe& find_recipe(const Metadata& metadata, const Context& context) {
  const auto architecture = metadata.require<std::string>("general.architecture");
  const bool has_experts = metadata.get<uint32_t>(architecture + ".expert_count").value_or(0) != 0;
  const std::string family = metadata.get<std::string>(kFamilyKey).value_or("");
  const Recipe* found = nullptr;
  std::set<std::string_view> seen;
  std::string known;
  for (const Recipe& recipe : all_recipes()) {
    const bool takes_experts = std::ranges::count(recipe.layer, kStacked, &Weight::layout) != 0;
    const bool fits = recipe.architecture == architecture && takes_experts == has_experts;
    if (fits && (found == nullptr || recipe.model_type == family)) found = &recipe;
    if (seen.insert(recipe.architecture).second)
      known += fmt::format("{}{}", known.empty() ? "" : ", ", recipe.architecture);
  }
  if (found != nullptr) return *found;
  fail<UnsupportedError>(
      "{}: the architecture {}{} is unknown; tensorferry translates {}. Add --raw to move the tensors as they are",
      printable(context.where), quote(architecture), has_experts ? ", with experts," : "", known);
}

void read_keys(const Archive& source, const Recipe& recipe, const std::string& prefix, Settings& settings) {
  for (const Key& key : keys_of(recipe)) {
    const auto read = [&]<class T>(T Settings::*field) {
      const std::string name = prefix + std::string(key.gguf);
      const T value = source.metadata.get<T>(name).value_or(static_cast<T>(key.absent.value_or(0)));
      if (!(value > 0 && std::isfinite(static_cast<double>(value))) && !(key.absent && value == 0))
        fail<FormatError>("metadata key {} is missing, or not above 0; --raw moves the tensors without it",
                          quote(name));
      settings.*field = value;
    };
    std::visit(read, key.field);
  }
  // llama.cpp counts the tokens, and pays no heed to the key.
  if (const Tensor* embedding = source.tensors.find(recipe.outer[0].gguf);
      embedding != nullptr && !embedding->shape().empty())
    settings.vocabulary = static_cast<uint32_t>(std::min<uint64_t>(embedding->shape()[0], UINT32_MAX));
  if (settings.vocabulary == 0) settings.vocabulary = 1;  // So that the embedding is named as missing.
  for (const Weight& weight : recipe.layer) {
    if (!weight.only_if.empty() && source.tensors.find(Slot{&weight, 0}.gguf_name()) != nullptr)
      settings.options.insert(weight.only_if);
  }
}

std::vector<float> read_divisors(const Tensor& tensor, const Rope& rope) {
  std::vector<float> divisors = tensor.to_vector<float>();
  if (!std::ranges::all_of(divisors, [](float divisor) { return divisor > 0 && std::isfinite(divisor); }))
    fail<FormatError>("tensor {} has a value that is not above 0, or not finite", quote(tensor.name()));
  if (rope.scaling != Rope::Scaling::kNone)
    fail<UnsupportedError>("transformers cannot apply both {} and the RoPE scaling of the keys", quote(tensor.name()));
  return divisors;
}

void read_weights(const TensorList& tensors, Model& model, const Context& context) {
  Settings& settings = model.settings;
  Inventory inventory(tensors, *model.recipe, context);
  for_each_slot(*model.recipe, settings, [&](Slot slot) {
    if (slot.weight->folder == kHead && tensors.find(slot.gguf_name()) == nullptr) return;
    Shape shape = shape_of(*slot.weight, settings);
    if (slot.weight->layout == kStacked) shape.insert(shape.begin(), settings.experts);
    const std::optional<Tensor> tensor = inventory.take(slot.gguf_name(), shape);
    if (!tensor) return;
    slot.tensors = from_gguf_layout(*tensor, slot.weight->layout, settings);
    model.slots.push_back(std::move(slot));
  });
  if (model.recipe->takes_rope_divisors && tensors.find(kDivisorsName) != nullptr) {
    if (const std::optional<Tensor> tensor = inventory.take(std::string(kDivisorsName), {settings.head_size / 2})) {
      settings.rope.divisors = read_divisors(*tensor, settings.rope);
      settings.rope.scaling = Rope::Scaling::kDivisors;
    }
  }
  inventory.finish();
}

void read_windows(const Metadata& metadata, const Recipe& recipe, const std::string& prefix, Settings& settings) {
  const uint32_t window = metadata.get<uint32_t>(prefix + kWindowKey).value_or(recipe.usual_window);
  settings.window = window != 0 ? window : settings.context;
  const Value* pattern = metadata.find(prefix + kPeriodKey);
  if (const auto* list = pattern != nullptr ? pattern->get_if<std::vector<bool>>() : nullptr) {
    if (list->size() != settings.layers)
      fail<FormatError>("metadata key {} needs an item for each layer", quote(prefix + kPeriodKey));
    settings.slides = *list;
  } else {
    settings.slides = sliding_layers(
        settings.layers, window == 0 ? 1 : metadata.get<uint32_t>(prefix + kPeriodKey).value_or(recipe.global_every));
  }
}

void warn_of_other_keys(const Metadata& metadata, const Model& model, const std::string& prefix,
                        const WarningHandler& on_warning) {
  std::set<std::string_view> known = {"rope.freq_base",
                                      "rope.scale_linear",
                                      "rope.scaling.type",
                                      "rope.scaling.factor",
                                      "rope.scaling.attn_factor",
                                      "rope.scaling.finetuned",
                                      "rope.scaling.original_context_length"};
  for (const Key& key : keys_of(*model.recipe)) known.insert(key.gguf);
  if (model.recipe->global_every != 0) known.insert({kWindowKey, kPeriodKey});
  for (const char* key : kHeadSizeKeys) {
    if (metadata.get<uint32_t>(prefix + key) == model.settings.head_size) known.insert(key);
  }
  std::vector<std::string> others;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(prefix) && !known.contains(std::string_view(key).substr(prefix.size())) &&
        value != Value(uint32_t{0}))
      others.push_back(key);
  }
  if (!others.empty())
    warn(on_warning, "{} cannot hold these keys, so the model may run differently: {}", kConfigFile,
         quote_some(others));
}

}  // namespace

Model read_gguf(const Archive& source, const Context& context) {
  const Metadata& metadata = source.metadata;
  const Recipe& recipe = find_recipe(metadata, context);
  const std::string prefix = fmt::format("{}.", recipe.architecture);
  Model model;
  model.recipe = &recipe;
  Settings& settings = model.settings;
  read_keys(source, recipe, prefix, settings);
  if (recipe.has_local_rope && settings.local_theta == 0)
    fail<FormatError>("metadata key {} is not above 0", quote(prefix + "rope.freq_base_swa"));
  settle_sizes(settings, context);
  settings.rope = rope_from_gguf(metadata, prefix, settings.context);
  read_weights(source.tensors, model, context);
  if (recipe.global_every != 0) read_windows(metadata, recipe, prefix, settings);
  settings.query_scalar = llama_cpp_query_scalar(recipe, settings);
  warn_of_other_keys(metadata, model, prefix, context.on_warning);
  for (const SamplingKey& key : kSamplingKeys) {
    if (const Value* value = metadata.find(key.gguf)) model.sampling.set(std::string(key.gguf), *value);
  }
  model.tokenizer = tokenizers::read_gguf(metadata, settings.vocabulary, context.limits, context.on_warning);
  if (!model.tokenizer) warn(context.on_warning, "the folder gets no tokenizer, as the model has none");
  return model;
}

}  // namespace ferry::recipes
