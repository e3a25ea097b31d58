// Reads a GGUF into a Model, which describes what llama.cpp would compute from the file.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "models/gguf/keys.h"
#include "models/gguf/layout.h"
#include "models/gguf/ollama.h"
#include "models/weight_checker.h"

namespace ferry::models {
namespace {

const Recipe& recipe_of_architecture(const Metadata& metadata, const Context& context) {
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

void read_gguf_keys(const Archive& source, const Recipe& recipe, const std::string& prefix, Hyperparameters& hparams) {
  for (const Key& key : keys_of(recipe)) {
    const auto read = [&]<class T>(T Hyperparameters::*field) {
      const std::string name = prefix + std::string(key.gguf);
      const T value = source.metadata.get<T>(name).value_or(static_cast<T>(key.gguf_default.value_or(0)));
      if (!(value > 0 && std::isfinite(static_cast<double>(value))) && !(key.gguf_default && value == 0))
        fail<FormatError>("metadata key {} is missing, or not above 0; --raw moves the tensors without it",
                          quote(name));
      hparams.*field = value;
    };
    std::visit(read, key.field);
  }
  // llama.cpp counts the tokens and ignores the vocab_size key, so the embedding's rows decide.
  if (const Tensor* embedding = source.tensors.find(recipe.outer[0].gguf);
      embedding != nullptr && !embedding->shape().empty())
    hparams.vocab_size = static_cast<uint32_t>(std::min<uint64_t>(embedding->shape()[0], UINT32_MAX));
  if (hparams.vocab_size == 0) hparams.vocab_size = 1;  // Lets the later error name the missing embedding.
  for (const Weight& weight : recipe.layer) {
    if (!weight.only_if.empty() && source.tensors.find(Parameter{&weight, 0}.gguf_name()) != nullptr)
      hparams.enabled_flags.insert(weight.only_if);
  }
}

// Adds the weights to `model`. Returns the values of rope_freqs.weight, or nothing if the file lacks that tensor.
std::vector<float> read_weights(const TensorList& tensors, Model& model, const Context& context) {
  const Hyperparameters& hparams = model.hparams;
  WeightChecker checker(tensors, *model.recipe, context);
  for_each_parameter(*model.recipe, hparams, [&](Parameter parameter) {
    if (parameter.weight->folder == kHead && tensors.find(parameter.gguf_name()) == nullptr) return;
    Shape shape = shape_of(*parameter.weight, hparams);
    if (parameter.weight->layout == kStacked) shape.insert(shape.begin(), hparams.num_local_experts);
    const std::optional<Tensor> tensor = checker.take(parameter.gguf_name(), shape);
    if (!tensor) return;
    parameter.tensors = from_gguf_layout(*tensor, parameter.weight->layout, hparams);
    model.parameters.push_back(std::move(parameter));
  });
  std::optional<Tensor> freq_factors;
  if (model.recipe->reads_rope_freqs && tensors.find(kRopeFreqsName) != nullptr)
    freq_factors = checker.take(std::string(kRopeFreqsName), {hparams.head_dim / 2});
  checker.finish();
  return freq_factors ? freq_factors->to_vector<float>() : std::vector<float>();
}

void read_gguf_windows(const Metadata& metadata, const Recipe& recipe, const std::string& prefix,
                       Hyperparameters& hparams) {
  const uint32_t window = metadata.get<uint32_t>(prefix + kWindowKey).value_or(recipe.default_sliding_window);
  hparams.sliding_window = window != 0 ? window : hparams.max_position_embeddings;
  const Value* pattern = metadata.find(prefix + kWindowPatternKey);
  if (const auto* list = pattern != nullptr ? pattern->get_if<std::vector<bool>>() : nullptr) {
    if (list->size() != hparams.num_hidden_layers)
      fail<FormatError>("metadata key {} needs an item for each layer", quote(prefix + kWindowPatternKey));
    hparams.is_sliding = *list;
  } else {
    hparams.is_sliding = sliding_layers(
        hparams.num_hidden_layers,
        window == 0 ? 1 : metadata.get<uint32_t>(prefix + kWindowPatternKey).value_or(recipe.sliding_window_pattern));
  }
}

// Whether a hyperparameter that config.json cannot hold has a value that leaves the model's computation unchanged.
bool is_neutral(std::string_view name, const Value& value, const Hyperparameters& hparams) {
  const std::optional<float> number = parse_number<float>(value.to_json());
  if (std::ranges::count(kHeadDimKeys, name) != 0 || name.ends_with("_length_swa") ||
      name == "rope.dimension_count_swa")
    return number == static_cast<float>(hparams.head_dim);
  if (name == "rope.freq_base_swa") return number == hparams.rope.theta;
  if (name == "expert_feed_forward_length" && number == static_cast<float>(hparams.intermediate_size)) return true;
  if (name == "attention.scale" && number == 1 / std::sqrt(static_cast<float>(hparams.head_dim))) return true;
  constexpr std::string_view kNeutralAtOne[] = {"embedding_scale", "residual_scale", "logit_scale",
                                                "expert_weights_scale", "expert_gating_func"};
  return number == 0.0F || (number == 1.0F && std::ranges::count(kNeutralAtOne, name) != 0);
}

// Calls `inexact` for hyperparameters that affect llama.cpp and that config.json cannot hold. Keys that llama.cpp does
// not know are ignored.
void check_other_keys(const Metadata& metadata, const Model& model, const std::string& prefix, const Context& context) {
  std::set<std::string_view> read = {"rope.freq_base",
                                     "rope.scale_linear",
                                     "rope.scaling.type",
                                     "rope.scaling.factor",
                                     "rope.scaling.attn_factor",
                                     "rope.scaling.finetuned",
                                     "rope.scaling.original_context_length",
                                     "rope.scaling.yarn_beta_fast",
                                     "rope.scaling.yarn_beta_slow",
                                     "attention.layer_norm_epsilon",
                                     "tensor_data_layout",
                                     kCausalKey,
                                     kPoolingKey};
  for (const Key& key : keys_of(*model.recipe)) read.insert(key.gguf);
  if (model.recipe->sliding_window_pattern != 0) read.insert(kWindowPatternKey);
  // Converters write these keys, but losing them is harmless. llama.cpp reads the window only for Gemma, where
  // read_gguf_windows reads it too, and ignores the two YaRN keys in every family that tensorferry translates.
  read.insert({kWindowKey, "rope.scaling.yarn_attn_factor", "rope.scaling.yarn_ext_factor"});
  std::vector<std::string> others;
  for (const auto& [key, value] : metadata) {
    if (!key.starts_with(prefix)) continue;
    const std::string_view name = std::string_view(key).substr(prefix.size());
    if (gguf_keys::is_hyperparameter(name) && !read.contains(name) && !is_neutral(name, value, model.hparams))
      others.push_back(key);
  }
  if (!others.empty())
    inexact(context, "{} cannot hold these keys, so the model may run differently: {}", kConfigFile,
            quote_some(others));
}

}  // namespace

Model read_gguf(const Archive& file, const Context& context) {
  const Archive source = without_ollama_dialect(file, context.on_warning);
  const Metadata& metadata = source.metadata;
  const Recipe& recipe = recipe_of_architecture(metadata, context);
  const std::string prefix = fmt::format("{}.", recipe.architecture);
  Model model;
  model.recipe = &recipe;
  Hyperparameters& hparams = model.hparams;
  read_gguf_keys(source, recipe, prefix, hparams);
  if (recipe.has_local_rope && hparams.rope_local_base_freq == 0)
    fail<FormatError>("metadata key {} is not above 0", quote(prefix + "rope.freq_base_swa"));
  complete_sizes(hparams, context);
  hparams.rope =
      rope_from_gguf(metadata, prefix, hparams.max_position_embeddings, read_weights(source.tensors, model, context));
  hparams.is_causal = metadata.get<bool>(prefix + kCausalKey).value_or(true);
  model.pooling = pooling_from_gguf(metadata, prefix, Leniency::of(context));
  if (recipe.sliding_window_pattern != 0) read_gguf_windows(metadata, recipe, prefix, hparams);
  hparams.query_pre_attn_scalar = llama_cpp_query_scalar(recipe, hparams);
  check_window_direction(hparams, context);
  check_other_keys(metadata, model, prefix, context);
  for (const SamplingKey& key : kSamplingKeys) {
    if (const Value* value = metadata.find(key.gguf)) model.sampling.set(std::string(key.gguf), *value);
  }
  model.tokenizer = tokenizers::read_gguf(metadata, hparams.vocab_size, context.limits, Leniency::of(context));
  if (!model.tokenizer) warn(context.on_warning, "the folder gets no tokenizer, as the model has none");
  return model;
}

}  // namespace ferry::models
