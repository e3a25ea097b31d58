#include "models/dense.h"

#include <algorithm>

#include "models/classifier.h"
#include "models/weight_checker.h"
#include "tensor/low_rank.h"
#include "tensor/values.h"

namespace ferry::models {
namespace {

// Marks a GGUF whose classifier head holds Dense modules.
constexpr const char* kDenseAsHeadKey = "general.tensorferry.dense_as_head";
constexpr const char* kOutputSizeKey = "embedding_length_out";
constexpr const char* kOutputLabelsKey = "classifier.output_labels";

// A layer that llama.cpp applies if the file has its weight.
struct OutputLayer {
  std::string_view name;
  bool has_tanh = false;
  bool takes_bias = false;
  bool gives_hidden_size = false;  // Whether llama.cpp insists on out_features equal to hidden_size.
  bool has_size_keys = false;      // Whether the file states <name>_feat_in and <name>_feat_out.
};

struct DenseSupport {
  std::string_view architecture;
  std::span<const OutputLayer> layers;
  std::string_view limits;  // Describes the layers, for a message.
  // If set, the layers are those of the classifier head. llama.cpp applies them only with the pooling kRank, which
  // pools in this way.
  Pooling::Mode rank_pools_as = Pooling::Mode::kNone;

  bool is_head() const { return rank_pools_as != Pooling::Mode::kNone; }
};

constexpr OutputLayer kGemmaLayers[] = {{.name = "dense_2", .has_size_keys = true},
                                        {.name = "dense_3", .gives_hidden_size = true, .has_size_keys = true}};
constexpr OutputLayer kLfm2Layers[] = {{.name = "dense_2", .takes_bias = true}};
constexpr OutputLayer kBertLayers[] = {{.name = "cls", .has_tanh = true, .takes_bias = true, .gives_hidden_size = true},
                                       {.name = kGgufClassifier, .takes_bias = true}};
constexpr DenseSupport kDenseSupport[] = {
    {"gemma-embedding", kGemmaLayers, "only Dense modules that have no bias and no activation_function"},
    {"lfm2", kLfm2Layers, "only Dense modules that have no activation_function"},
    {"lfm2moe", kLfm2Layers, "only Dense modules that have no activation_function"},
    {"bert", kBertLayers, "Dense modules only after cls pooling, and Tanh only in a first one that keeps the size",
     Pooling::Mode::kFirstToken},
    {"modern-bert", std::span(kBertLayers).last(1),
     "Dense modules only after mean pooling, and only those that have no activation_function", Pooling::Mode::kMean},
};

const DenseSupport* dense_support_of(const Model& model) {
  const auto* found = std::ranges::find(kDenseSupport, model.family->architecture, &DenseSupport::architecture);
  return found != std::end(kDenseSupport) ? found : nullptr;
}

std::string key_of(const Model& model, std::string_view name, std::string_view suffix = "") {
  return fmt::format("{}.{}{}", model.family->architecture, name, suffix);
}

// Returns the layer that holds each module, or an empty list if they do not all fit.
std::vector<OutputLayer> layers_for(const Model& model, const DenseSupport& support) {
  if (support.is_head() && model.pooling.mode != support.rank_pools_as) return {};
  std::vector<OutputLayer> places;
  for (const OutputLayer& layer : support.layers) {
    const Dense& next = model.dense[places.size()];
    if (next.has_tanh == layer.has_tanh && (!next.bias || layer.takes_bias) &&
        (!layer.gives_hidden_size || next.out_features() == model.config.size("hidden_size")))
      places.push_back(layer);
    if (places.size() == model.dense.size()) return places;
  }
  return {};
}

// Returns left x right, plus `addend` if there is one.
Tensor matrix_product(const Tensor& left, const Tensor& right, const std::optional<Tensor>& addend = {}) {
  static constexpr float kZero = 0;
  const Shape shape = {left.shape()[0], right.shape()[1]};
  const Tensor base =
      addend ? addend->reshape(shape) : Tensor::from_strided("zeros", DType::kF32, shape, &kZero, {0, 0});
  return {left.name(), low_rank_view(base, {cast(left, DType::kF32), cast(right, DType::kF32), 1})};
}

// Merges each module that has no activation with the module that follows it.
std::vector<Dense> with_linear_runs_merged(const std::vector<Dense>& modules) {
  std::vector<Dense> merged;
  for (Dense next : modules) {
    if (!merged.empty() && !merged.back().has_tanh) {
      const Dense& last = merged.back();
      if (last.bias) {
        const Tensor column = last.bias->reshape({last.out_features(), 1});
        next.bias = matrix_product(next.weight, column, next.bias).reshape({next.out_features()});
      }
      next.weight = matrix_product(next.weight, last.weight);
      merged.pop_back();
    }
    merged.push_back(std::move(next));
  }
  return merged;
}

void add_output_layer(const Dense& module, const OutputLayer& layer, Model& model) {
  const auto add = [&](const Tensor& tensor, std::string_view suffix) {
    model.weights.push_back(
        {{{tensor.name(), tensor.shape()}}, {fmt::format("{}.{}", layer.name, suffix)}, {}, {tensor}});
  };
  add(module.weight, "weight");
  if (module.bias) add(*module.bias, "bias");
  if (!layer.has_size_keys) return;
  model.keys.set(key_of(model, layer.name, "_feat_in"), static_cast<uint32_t>(module.in_features()));
  model.keys.set(key_of(model, layer.name, "_feat_out"), static_cast<uint32_t>(module.out_features()));
}

// llama.cpp takes the size of a head's output from the number of its labels.
void declare_as_head(uint64_t size, Model& model, const Context& context) {
  std::vector<std::string> labels;
  for (uint64_t i = 0; i < size; ++i) labels.push_back(std::to_string(i));
  model.keys.set(key_of(model, kOutputLabelsKey), std::move(labels));
  model.keys.set(key_of(model, kPoolingKey), static_cast<uint32_t>(Pooling::Mode::kRank));
  model.keys.set(kDenseAsHeadKey, true);
  warn(context.on_warning,
       "the GGUF has the pooling type rank, the only one with which llama.cpp applies this model's Dense modules; "
       "run it without --pooling");
}

std::optional<Dense> read_output_layer(const TensorList& tensors, const OutputLayer& layer, uint64_t in_features,
                                       const Context& context) {
  const Tensor* weight = tensors.find(fmt::format("{}.weight", layer.name));
  if (weight == nullptr) return std::nullopt;
  const Tensor* bias = layer.takes_bias ? tensors.find(fmt::format("{}.bias", layer.name)) : nullptr;
  // llama-quantize drops a leading axis of size 1.
  const Shape shape = weight->shape().size() == 1 ? Shape{1, weight->size()} : weight->shape();
  if (shape.size() != 2 || weight->size() == 0 || shape[1] != in_features ||
      (bias != nullptr && bias->shape() != Shape{shape[0]})) {
    fail<FormatError>("{}: tensor {} has the shape {}, which does not fit its bias or its input of {}",
                      printable(context.where), quote(weight->name()), format_shape(weight->shape()),
                      count_of(in_features, "value"));
  }
  check_holds_floats(*weight, context);
  if (bias != nullptr) check_holds_floats(*bias, context);
  return Dense{weight->reshape(shape), bias != nullptr ? std::optional(*bias) : std::nullopt, layer.has_tanh};
}

}  // namespace

void add_dense_layers(Model& model, const Context& context) {
  if (model.dense.empty()) return;
  const DenseSupport* support = dense_support_of(model);
  std::vector<OutputLayer> layers = support != nullptr ? layers_for(model, *support) : std::vector<OutputLayer>();
  if (support != nullptr && layers.empty()) {
    model.dense = with_linear_runs_merged(model.dense);
    layers = layers_for(model, *support);
  }
  if (layers.empty()) {
    return inexact(context, "in a {} model, llama.cpp applies {}, so the embeddings would differ",
                   model.family->architecture, support != nullptr ? support->limits : "no Dense module");
  }
  for (size_t i = 0; i < layers.size(); ++i) add_output_layer(model.dense[i], layers[i], model);
  const uint64_t size = model.dense.back().out_features();
  if (size != model.config.size("hidden_size"))
    model.keys.set(key_of(model, kOutputSizeKey), static_cast<uint32_t>(size));
  if (support->is_head()) declare_as_head(size, model, context);
  model.dense.clear();
}

void take_dense_layers(Archive& file, Model& model, const Context& context) {
  Metadata& metadata = file.metadata;
  const DenseSupport* support = dense_support_of(model);
  const uint64_t hidden_size = metadata.get<uint32_t>(key_of(model, "embedding_length")).value_or(0);
  if (support == nullptr || hidden_size == 0 || (support->is_head() && metadata.get<bool>(kDenseAsHeadKey) != true))
    return;
  uint64_t size = hidden_size;
  std::set<std::string> taken;
  for (const OutputLayer& layer : support->layers) {
    for (const std::string_view suffix : {"_feat_in", "_feat_out"}) metadata.erase(key_of(model, layer.name, suffix));
    const std::optional<Dense> module = read_output_layer(file.tensors, layer, size, context);
    if (!module) continue;
    size = module->out_features();
    taken.insert({module->weight.name(), module->bias.value_or(module->weight).name()});
    model.dense.push_back(*module);
  }
  if (const uint64_t declared = metadata.get<uint32_t>(key_of(model, kOutputSizeKey)).value_or(0);
      size != (declared != 0 ? declared : hidden_size)) {
    fail<FormatError>("{}: the model's last layer gives {}, which is not the size that the metadata gives an embedding",
                      printable(context.where), count_of(size, "value"));
  }
  metadata.erase(key_of(model, kOutputSizeKey));
  if (support->is_head()) {
    metadata.erase(key_of(model, kOutputLabelsKey));
    metadata.set(key_of(model, kPoolingKey), static_cast<uint32_t>(support->rank_pools_as));
  }
  for (const Tensor& tensor : std::exchange(file.tensors, {})) {
    if (!taken.contains(tensor.name())) file.tensors.add(tensor);
  }
}

}  // namespace ferry::models
