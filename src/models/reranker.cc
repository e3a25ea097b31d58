#include "models/reranker.h"

#include <algorithm>

#include "models/classifier.h"
#include "models/usage.h"
#include "models/weight_checker.h"
#include "tensor/rearranged.h"
#include "tensor/values.h"

namespace ferry::models {
namespace {

constexpr std::string_view kSoftmaxHead = "cls.output.weight";
constexpr std::string_view kZeroLabel = "(zero logit)";  // The label of a row of zeros.
constexpr const char* kAnswerSettings[] = {"true_token_id", "false_token_id"};

std::string labels_key_of(const Model& model) {
  return fmt::format("{}.classifier.output_labels", model.family->architecture);
}

std::string pooling_key_of(const Model& model) { return fmt::format("{}.{}", model.family->architecture, kPoolingKey); }

Tensor above_zeros(const Tensor& row) { return concatenated({row, zeros_like(row)}, 0); }

void pad_single_label(Model& model) {
  auto labels = model.keys.require<std::vector<std::string>>(labels_key_of(model));
  const auto head = std::ranges::find_if(model.weights, [](const Weight& one) { return one.gguf[0] == kSoftmaxHead; });
  if (labels.size() != 1 || head == model.weights.end()) return;
  head->tensors[0] = above_zeros(head->tensors[0]);
  labels.emplace_back(kZeroLabel);
  model.keys.set(labels_key_of(model), std::move(labels));
}

void add_answer_rows(Model& model) {
  const auto own = std::ranges::find_if(model.weights, [](const Weight& one) { return one.gguf[0] == kGgufHead; });
  const Tensor head = own != model.weights.end() ? own->tensors[0] : model.embedding();
  Tensors rows;
  std::vector<std::string> labels;
  for (const char* setting : kAnswerSettings) {
    const std::optional<uint32_t> id = model.usage.get<uint32_t>(usage::key(setting));
    if (!id) continue;
    rows.push_back(head.slice({{*id, 1}}));
    labels.push_back(model.tokenizer ? model.tokenizer->tokens.at(*id).text : std::to_string(*id));
  }
  const Tensor both = rows.size() == 2 ? concatenated(rows, 0) : above_zeros(rows.at(0));
  labels.resize(2, std::string(kZeroLabel));
  model.weights.push_back({{{both.name(), both.shape()}}, {std::string(kSoftmaxHead)}, {}, {both}});
  model.keys.set(pooling_key_of(model), static_cast<uint32_t>(Pooling::Mode::kRank));
  model.keys.set(labels_key_of(model), std::move(labels));
}

// llama.cpp's converter records no ids, and leaves out a head that is not tied. So its file holds a whole language
// model only if the labels are tokens, and the head that the file has repeats their rows.
bool find_answers(const Archive& file, const Tensor& rows, std::span<const std::string> labels, Model& model) {
  const Tensor* own = file.tensors.find(kGgufHead);
  const Tensor* head = own != nullptr ? own : file.tensors.find(kGgufEmbedding);
  const Value* list = file.metadata.find("tokenizer.ggml.tokens");
  const auto* tokens = list != nullptr ? list->get_if<std::vector<std::string>>() : nullptr;
  if (head == nullptr || tokens == nullptr || head->shape().size() != 2) return false;
  uint32_t ids[2] = {};
  for (size_t i = 0; i < 2; ++i) {
    ids[i] = static_cast<uint32_t>(std::ranges::find(*tokens, labels[i]) - tokens->begin());
    if (ids[i] >= std::min<uint64_t>(tokens->size(), head->shape()[0]) ||
        !same_values(head->slice({{ids[i], 1}}), rows.slice({{i, 1}})))
      return false;
  }
  for (size_t i = 0; i < 2; ++i) model.usage.set(usage::key(kAnswerSettings[i]), ids[i]);
  return true;
}

// Replaces the file's cls.output, or removes it.
void set_softmax_head(Archive& file, const std::optional<Tensor>& head) {
  for (const Tensor& tensor : std::exchange(file.tensors, {})) {
    if (tensor.name() != kSoftmaxHead) file.tensors.add(tensor);
  }
  if (head) file.tensors.add(*head);
}

}  // namespace

bool has_softmax_head(const Family& family) {
  return family.architecture == "qwen3" || family.architecture == "qwen3vl";
}

const std::string* rerank_template_in(const Model& model) {
  if (!model.tokenizer || model.pooling.mode != Pooling::Mode::kRank || !has_softmax_head(*model.family))
    return nullptr;
  const auto found = std::ranges::find(model.tokenizer->templates, kRerankTemplate, &tokenizers::ChatTemplate::name);
  return found != model.tokenizer->templates.end() ? &found->text : nullptr;
}

void check_answers(const Model& model, const Context& context) {
  for (const char* setting : kAnswerSettings) {
    const uint32_t id = model.usage.get<uint32_t>(usage::key(setting)).value_or(0);
    if (id >= model.config.size("vocab_size"))
      fail<FormatError>("{}: the {} is {}, and the model has no such token", printable(context.where), setting, id);
  }
}

void add_softmax_head(Model& model) {
  if (model.pooling.mode != Pooling::Mode::kRank || !has_softmax_head(*model.family)) return;
  is_classifier(model.config) ? pad_single_label(model) : add_answer_rows(model);
}

bool take_softmax_head(Archive& file, Model& model, const Context& context) {
  const Tensor* stored = has_softmax_head(*model.family) ? file.tensors.find(kSoftmaxHead) : nullptr;
  if (stored == nullptr || stored->shape().size() != 2 || stored->shape()[0] != 2) return false;
  const Tensor rows = *stored;
  check_holds_floats(rows, context);
  auto labels = file.metadata.get<std::vector<std::string>>(labels_key_of(model)).value_or(std::vector<std::string>());
  if (labels.size() != 2) return false;
  if (model.usage.contains(usage::key(kAnswerSettings[0])) || find_answers(file, rows, labels, model)) {
    set_softmax_head(file, std::nullopt);
    file.metadata.erase(labels_key_of(model));
    file.metadata.erase(pooling_key_of(model));
    return true;
  }
  if (labels[1] == kZeroLabel) {
    set_softmax_head(file, rows.slice({{0, 1}}));
    labels.pop_back();
    file.metadata.set(labels_key_of(model), std::move(labels));
  }
  return false;
}

}  // namespace ferry::models
