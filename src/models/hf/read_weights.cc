#include <algorithm>

#include "encodings/spec.h"
#include "models/checkpoint_names.h"
#include "models/hf/reader.h"
#include "models/weight_checker.h"
#include "tensor/values.h"

namespace ferry::models {
namespace {

// Returns the prefix that a checkpoint has in place of `family.body`. The prefix is empty for a model without a head,
// and longer for one that was saved inside a wrapper, such as a multimodal model or torch.compile's.
std::string body_prefix(const TensorList& tensors, const Family& family) {
  // The first layer stands in for an embedding that is stored only as the tied head.
  for (const std::string_view landmark : {family.embedding, std::string_view("layers.0.")}) {
    if (const std::optional<std::string> prefix = prefix_before(landmark, tensors)) return *prefix;
  }
  return std::string(family.body);
}

class WeightReader {
 public:
  WeightReader(const TensorList& tensors, Model& model, const Context& context)
      : tensors_(tensors),
        model_(model),
        context_(context),
        checker_(tensors, model.family->model_type(), context),
        prefix_(body_prefix(tensors, *model.family)),
        is_tied_(model.config.flag("tie_word_embeddings")) {
    for (const Tensor& tensor : tensors) {
      if (is_head(tensor.name())) head_ = &tensor;
    }
    if (!model.config.was_read("attention_bias") && model.config.flag("attention_bias"))
      checker_.add_hint("the runtimes have no attention_bias for this family");
  }

  void read(const TensorList* like) {
    WeightList list = list_weights(*model_.family, model_.config, {&tensors_, like}, prefix_);
    std::optional<Weight> head;
    for (Weight& weight : list.weights) {
      if (weight.gguf[0] == kGgufHead) {
        head = std::move(weight);
      } else {
        read_weight(std::move(weight));
      }
    }
    const auto leaves_head_out = [&](const LeftOut& rule) { return rule.matches(head_->name()); };
    if (!head && head_ != nullptr && std::ranges::any_of(list.left_out, leaves_head_out)) head_ = nullptr;
    std::optional<Tensor> values = own_head(head.has_value());
    if (!values && list.needs_head && !model_.weights[0].tensors.empty()) values = model_.embedding();
    if (head && values) {
      head->tensors = {*values};
      model_.weights.push_back(std::move(*head));
    }
    for (const Tensor& tensor : tensors_) {
      if (tensor.name().find("rotary_emb.") != std::string::npos || is_unused_zero_bias(tensor))
        checker_.ignore(tensor.name());
    }
    set_tower_aside(list.left_out);
    std::set<std::string> warnings = checker_.leave_out(list.left_out);
    checker_.finish();
    // The caller knows whether it converts the towers. An audio tower is converted only with a vision tower.
    if (warnings.erase(std::string(kVisionLeftOut)) != 0) {
      model_.has_audio_tower = warnings.erase(std::string(kAudioLeftOut)) != 0;
    } else {
      model_.tower_tensors = {};
    }
    for (const std::string& warning : warnings) warn(context_.on_warning, "{}", warning);
  }

 private:
  void set_tower_aside(std::span<const LeftOut> rules) {
    for (const Tensor& tensor : tensors_) {
      const auto marks_it = [&](const LeftOut& rule) { return rule.is_tower() && rule.matches(tensor.name()); };
      if (!checker_.has_taken(tensor.name()) && std::ranges::any_of(rules, marks_it)) model_.tower_tensors.add(tensor);
    }
  }

  // AutoGPTQ saves a bias of zeros for each quantized layer that has none.
  bool is_unused_zero_bias(const Tensor& tensor) const {
    constexpr std::string_view kBias = ".bias";
    const std::string& name = tensor.name();
    if (!name.ends_with(kBias) || checker_.has_taken(name) || !is_floating(tensor.encoding())) return false;
    const Tensor* weight = tensors_.find(name.substr(0, name.size() - kBias.size()) + ".weight");
    return weight != nullptr && checker_.has_taken(weight->name()) && !weight->shape().empty() &&
           tensor.shape() == Shape{weight->shape()[0]} &&
           std::ranges::all_of(tensor.to_vector<float>(), [](float value) { return value == 0; });
  }

  void read_weight(Weight weight) {
    for (auto& [name, shape] : weight.folder) {
      // safetensors stores only one of two tied tensors, so the embedding may be stored under the head's name.
      if (model_.weights.empty() && is_tied_ && head_ != nullptr && tensors_.find(name) == nullptr)
        name = std::exchange(head_, nullptr)->name();
      if (std::optional<Tensor> tensor = checker_.take(name, shape)) weight.tensors.push_back(std::move(*tensor));
    }
    model_.weights.push_back(std::move(weight));
  }

  // Returns the head's values, unless the embedding serves as the head. `has_place` tells whether the family's GGUF can
  // hold a head.
  std::optional<Tensor> own_head(bool has_place) {
    const Weight& embedding = model_.weights[0];
    if (head_ == nullptr && (is_tied_ || prefix_.empty() || !has_place || !model_.generates)) {
      if (!is_tied_ && model_.generates)
        inexact(context_, "there is no {}, so the embedding would serve as the head, to which it is not tied", kHead);
      return std::nullopt;
    }
    if (head_ == nullptr) checker_.add_hint("if the embedding is the head too, set tie_word_embeddings to true");
    std::optional<Tensor> head =
        checker_.take(head_ != nullptr ? head_->name() : std::string(kHead), embedding.folder[0].shape);
    if (!head || embedding.tensors.empty() || ((is_tied_ || !has_place) && same_values(*head, embedding.tensors[0])))
      return std::nullopt;
    if (!has_place) {
      fail<UnsupportedError>(
          "{}: {} differs from the embedding, which is the only head that a {} model has in its runtimes; to use that, "
          "add --exclude {}",
          printable(context_.where), quote(head->name()), model_.family->model_type(), quote(head->name()));
    }
    if (is_tied_)
      warn(context_.on_warning, "the config ties the head to the embedding, but {} has other values, and is kept",
           quote(head->name()));
    return head;
  }

  const TensorList& tensors_;
  Model& model_;
  const Context& context_;
  WeightChecker checker_;
  std::string prefix_;
  bool is_tied_;
  const Tensor* head_ = nullptr;
};

}  // namespace

void read_weights(const TensorList& tensors, const FolderChoice& choice, Model& model, const Context& context) {
  WeightReader(tensors, model, context).read(choice.like);
}

}  // namespace ferry::models
