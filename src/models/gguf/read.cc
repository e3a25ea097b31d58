// Reads a GGUF into a Model, which describes what llama.cpp would compute from the file.
#include <algorithm>

#include "encodings/ggml.h"
#include "models/dense.h"
#include "models/gguf/llama_quantize.h"
#include "models/gguf/ollama.h"
#include "models/keys.h"
#include "models/reranker.h"
#include "models/usage.h"
#include "models/weight_checker.h"

namespace ferry::models {
namespace {

const Family& family_of_gguf(const Metadata& metadata, const Context& context) {
  const auto architecture = metadata.require<std::string>("general.architecture");
  const std::string named = metadata.get<std::string>(kFamilyKey).value_or("");
  const Family* found = nullptr;
  std::vector<std::string_view> known;
  for (const Family& family : all_families()) {
    known.push_back(family.architecture);
    if (family.architecture != architecture || (family.takes_gguf != nullptr && !family.takes_gguf(metadata))) continue;
    if (found == nullptr || (family.model_type() == named && found->model_type() != named)) found = &family;
  }
  if (found != nullptr) return *found;
  if (std::ranges::count(known, architecture) != 0)
    fail<UnsupportedError>("{}: transformers has no model like this {}", printable(context.where), quote(architecture));
  fail<UnsupportedError>("{}: the architecture {} is unknown; the nearest that tensorferry translates are {}",
                         printable(context.where), quote(architecture), nearest_names(architecture, known));
}

// Returns bf16 or f16 if all matrices have that type, and otherwise f32. Experts in MXFP4 do not count, since a
// folder can hold them as they are.
DType type_of_matrices(const Tensors& tensors) {
  std::set<DType> types;
  for (const Tensor& tensor : tensors) {
    if (llama_quantize::is_quantizable(tensor) && tensor.encoding() != kMXFP4) types.insert(tensor.dtype());
  }
  const bool is_half = types == std::set{DType::kBF16} || types == std::set{DType::kF16};
  return is_half ? *types.begin() : DType::kF32;
}

// ggml does not count leading axes of size 1, and llama-quantize drops them.
bool same_in_ggml(Shape a, Shape b) {
  const size_t rank = std::max(a.size(), b.size());
  for (Shape* shape : {&a, &b}) shape->insert(shape->begin(), rank - shape->size(), 1);
  return a == b;
}

}  // namespace

void read_gguf_weights(const TensorList& tensors, WeightList list, Network& network, std::string_view model_type,
                       const Context& context) {
  WeightChecker checker(tensors, model_type, context);
  Tensors all;
  for (Weight& weight : list.weights) {
    if (weight.gguf[0] == kGgufHead && !list.needs_head && tensors.find(kGgufHead) == nullptr) continue;
    const std::vector<Shape> shapes = weight.gguf_shapes();
    Tensors stored;
    for (size_t i = 0; i < shapes.size(); ++i) {
      const Tensor* found = tensors.find(weight.gguf[i]);
      const bool fits = found != nullptr && same_in_ggml(found->shape(), shapes[i]);
      if (const std::optional<Tensor> tensor = checker.take(weight.gguf[i], fits ? found->shape() : shapes[i]))
        stored.push_back(tensor->reshape(shapes[i]));
    }
    if (stored.size() != shapes.size()) continue;
    all.insert(all.end(), stored.begin(), stored.end());
    weight.from_gguf(std::move(stored));
    network.weights.push_back(std::move(weight));
  }
  for (const Tensor& tensor : network.key_tensors) checker.ignore(tensor.name());
  const std::set<std::string> warnings = checker.leave_out(list.left_out);
  checker.finish();
  for (const std::string& warning : warnings) warn(context.on_warning, "{}", warning);
  network.dtype = type_of_matrices(all);
}

Model read_gguf(const Archive& file, const Context& context) {
  Archive source = without_ollama_dialect(file, context.on_warning);
  const Metadata& metadata = source.metadata;
  Model model(family_of_gguf(metadata, context), Config(json_object(), context.where));
  model.usage = usage::in_gguf(metadata);
  take_dense_layers(source, model, context);
  const bool scores_answers = take_softmax_head(source, model, context);
  Keys(model, context, source).map_all();
  if (scores_answers) {
    check_answers(model, context);
    model.pooling.mode = Pooling::Mode::kRank;
  }
  if (model.pooling.mode != Pooling::Mode::kNone) model.generates = false;
  const Family& family = *model.family;
  read_gguf_weights(source.tensors, list_weights(family, model.config, {.gguf = &source.tensors}, family.body), model,
                    family.model_type(), context);
  for (const SamplingKey& key : kSamplingKeys) {
    if (const Value* value = metadata.find(key.gguf)) model.sampling.set(std::string(key.gguf), *value);
  }
  const auto vocab_size = static_cast<uint32_t>(model.config.size("vocab_size"));
  model.tokenizer = tokenizers::read_gguf(metadata, vocab_size, context.limits, Leniency::of(context));
  if (!model.tokenizer) warn(context.on_warning, "the folder gets no tokenizer, as the model has none");
  return model;
}

}  // namespace ferry::models
