// Writes a Model as the tensors, configs and tokenizer files of a Hugging Face folder.
#include <algorithm>

#include "models/classifier.h"
#include "models/hf/modules.h"
#include "models/model.h"
#include "models/reranker.h"
#include "tensor/values.h"

namespace ferry::models {
namespace {

void add_token_ids(const Model& model, bool all_stops, Json& config) {
  using enum tokenizers::Role;
  for (const tokenizers::Role role : {kBos, kEos, kPad}) {
    const bool has_id = model.tokenizer && model.tokenizer->ids[role];
    Json value = has_id ? json_integer(*model.tokenizer->ids[role]) : Json();
    if (role == kEos && has_id && all_stops && !model.tokenizer->other_eos_ids.empty()) {
      value = json_array({value});
      for (const uint32_t id : model.tokenizer->other_eos_ids) value.items.push_back(json_integer(id));
    }
    config.set(fmt::format("{}_token_id", tokenizers::kRoleNames[role].folder), std::move(value));
  }
}

Json config_of(const Model& model) {
  const Family& family = *model.family;
  Json config = json_object(
      {{"architectures", json_array({json_text(family.classes[0])})}, {"model_type", json_text(family.model_type())}});
  for (const Json& member : model.config.stated().items) config.set(member.key, member);
  config.set("tie_word_embeddings", json_flag(!model.has_head()));
  add_token_ids(model, false, config);
  for (const std::string_view key : kDtypeKeys) config.set(key, json_text(torch_name(model.dtype)));
  return config;
}

Json generation_of(const Model& model) {
  Json generation = json_object();
  add_token_ids(model, true, generation);
  if (const Json* start = model.config.find(kStartTokenKey)) generation.set(kStartTokenKey, *start);
  for (const auto& [key, gguf] : kSamplingKeys) {
    const std::optional<float> value = model.sampling.get<float>(gguf);
    if (!value || !(*value >= 0 && *value < 1e9F)) continue;
    generation.set(key, key == "top_k" ? json_integer(static_cast<int64_t>(*value)) : json_real(*value));
    if (key != "repetition_penalty")
      generation.set("do_sample", json_flag(model.sampling.get<float>("general.sampling.temp") != 0.0F));
  }
  return generation;
}

void make_bare(const Family& family, TensorList& tensors, Json& config) {
  config.set("architectures", json_array({json_text(family.embedder_class)}));
  for (const Tensor& tensor : std::exchange(tensors, {})) {
    const std::string& name = tensor.name();
    tensors.add(tensor.renamed(name.substr(name.starts_with(family.body) ? family.body.size() : 0)));
  }
}

std::vector<Attachment> tokenizer_files(const Model& model) {
  const auto context = static_cast<uint32_t>(model.config.size("max_position_embeddings"));
  if (rerank_template_in(model) == nullptr) return tokenizers::write_folder(*model.tokenizer, context);
  // Only llama.cpp can fill in that template, and the modules get it in their own form.
  tokenizers::Tokenizer tokenizer = *model.tokenizer;
  std::erase_if(tokenizer.templates, [](const tokenizers::ChatTemplate& one) { return one.name == kRerankTemplate; });
  return tokenizers::write_folder(tokenizer, context);
}

}  // namespace

Tensor narrowed_if_exact(const Tensor& tensor, DType dtype) {
  if (tensor.encoding() != DType::kF32 || dtype == DType::kF32) return tensor;
  return is_exact_as(tensor, dtype) ? cast(tensor, dtype) : tensor;
}

void add_to_folder(const Network& network, TensorList& tensors) {
  for (const Weight& weight : network.weights) {
    for (size_t i = 0; i < weight.tensors.size(); ++i)
      tensors.add(narrowed_if_exact(weight.tensors[i], network.dtype).renamed(weight.folder[i].name));
  }
}

Archive write_folder(const Model& model) {
  const Family& family = *model.family;
  Archive folder;
  add_to_folder(model, folder.tensors);
  Json config = config_of(model);
  const bool writes_bare = !family.embedder_class.empty() && model.pooling.gives_vector() && !model.has_head();
  if (writes_bare) make_bare(family, folder.tensors, config);
  if (model.tokenizer) folder.attachments = tokenizer_files(model);
  const std::vector<Attachment> modules = write_modules(model, config);
  if (family.finish_folder != nullptr) family.finish_folder(folder.tensors, config);
  folder.attachments.push_back(json_attachment(kConfigFile, config));
  if (family.generates && !writes_bare && !is_classifier(model.config))
    folder.attachments.push_back(json_attachment(kGenerationFile, generation_of(model)));
  folder.attachments.insert(folder.attachments.end(), modules.begin(), modules.end());
  return folder;
}

}  // namespace ferry::models
