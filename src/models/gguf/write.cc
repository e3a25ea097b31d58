// Writes a Model as the keys and tensors of a GGUF that llama.cpp runs.
#include <algorithm>

#include "models/dense.h"
#include "models/gguf/llama_quantize.h"
#include "models/model.h"
#include "models/reranker.h"
#include "tensor/values.h"

namespace ferry::models {
namespace {

// llama.cpp keeps its settings for each layer and each expert in arrays of a fixed size.
void check_llama_cpp_limits(const Model& model, const Context& context) {
  constexpr uint32_t kMost = 512;
  for (const auto& [key, what] :
       {std::pair("block_count", "layers"), std::pair("expert_count", "experts in a layer")}) {
    const uint32_t count = model.keys.get<uint32_t>(fmt::format("{}.{}", model.family->architecture, key)).value_or(0);
    if (count > kMost) inexact(context, "the model has {} {}, and llama.cpp takes at most {}", count, what, kMost);
  }
}

}  // namespace

void add_to_gguf(const Network& network, Archive& file) {
  std::vector<Tensor> tensors = network.key_tensors;
  for (const Weight& weight : network.weights) {
    // llama.cpp needs norms, biases and routers as f32.
    for (const Tensor& tensor : weight.to_gguf())
      tensors.push_back(llama_quantize::is_quantizable(tensor) ? tensor : cast(tensor, DType::kF32));
  }
  std::ranges::sort(tensors, llama_quantize::comes_before, &Tensor::name);
  for (const Tensor& tensor : tensors) file.tensors.add(tensor);
  llama_quantize::relabel(file.metadata, llama_quantize::plain_file_type(tensors));
}

Archive write_gguf(Model model, const Context& context) {
  const Family& family = *model.family;
  check_llama_cpp_limits(model, context);
  add_softmax_head(model);
  add_dense_layers(model, context);
  Archive file;
  Metadata& metadata = file.metadata;
  metadata.set("general.architecture", std::string(family.architecture));
  metadata.set("general.type", std::string("model"));
  metadata.set("general.name", model.name.empty() ? std::string(family.model_type()) : model.name);
  if (&*std::ranges::find(all_families(), family.architecture, &Family::architecture) != &family)
    metadata.set(kFamilyKey, std::string(family.model_type()));
  for (const Metadata* part : {&model.about, &model.sampling, &model.usage, &model.keys}) {
    for (const auto& [key, value] : *part) metadata.set(key, value);
  }
  if (model.tokenizer) {
    if (model.generates) tokenizers::omit_eos_from_chat_prompts(*model.tokenizer);
    tokenizers::write_gguf(std::move(*model.tokenizer), metadata, Leniency::of(context));
  } else {
    metadata.set(std::string(tokenizers::kModelKey), std::string(tokenizers::kNoVocabulary[0]));
  }
  add_to_gguf(model, file);
  return file;
}

}  // namespace ferry::models
