#include "models/classifier.h"

#include <algorithm>

namespace ferry::models {
namespace {

constexpr std::string_view kLabelsKey = "classifier.output_labels";
constexpr uint64_t kMostLabels = 1 << 20;

bool is_classifier_class(std::string_view name) { return trimmed(name).ends_with("ForSequenceClassification"); }

std::vector<std::string> default_labels(uint64_t count) {
  std::vector<std::string> labels;
  for (uint64_t id = 0; id < count; ++id) labels.push_back(fmt::format("LABEL_{}", id));
  return labels;
}

std::vector<std::string> labels_in_config(const Hyperparameters& config) {
  std::vector<std::string> labels = default_labels(label_count(config));
  const Json* names = config.find("id2label");
  if (names == nullptr || names->items.size() != labels.size()) return labels;
  for (const Json& name : names->items) {
    // An id that is no row of the head, as in a map that counts from 1, names nothing.
    const std::optional<uint64_t> id = parse_number<uint64_t>(name.key);
    if (id && *id < labels.size() && name.kind != Json::Kind::kNull) labels[*id] = name.text;
  }
  return labels;
}

// Other converters leave the labels out if they have no names of their own. The head's rows then give their number.
std::vector<std::string> labels_in_gguf(Keys& keys, const Tensor& head) {
  auto labels = keys.get<std::vector<std::string>>(kLabelsKey).value_or(std::vector<std::string>());
  const uint64_t rows = head.shape().size() == 2 ? std::max<uint64_t>(head.shape()[0], 1) : 1;
  const uint64_t count = labels.empty() ? rows : labels.size();
  if (count > kMostLabels) fail<FormatError>("the classifier has {} labels, which is too many", count);
  return labels.empty() ? default_labels(count) : labels;
}

void labels_to_config(const std::vector<std::string>& labels, Hyperparameters& config) {
  Json names = json_object();
  Json ids = json_object();
  std::set<std::string_view> seen;
  const auto append = [](Json& object, std::string key, Json value) {
    value.key = std::move(key);
    object.items.push_back(std::move(value));
  };
  for (size_t id = 0; id < labels.size(); ++id) {
    append(names, std::to_string(id), json_text(labels[id]));
    if (seen.insert(labels[id]).second) append(ids, labels[id], json_integer(static_cast<int64_t>(id)));
  }
  config.set("id2label", std::move(names));
  config.set("label2id", std::move(ids));
}

bool classifier_to_gguf(Keys& keys) {
  const Pooling::Mode mode = keys.model().pooling.mode;
  if (mode != Pooling::Mode::kNone && mode != Pooling::Mode::kRank) forget_classifier(keys.config());
  if (!is_classifier(keys.config())) return false;
  const Config code = keys.config().all().part("auto_map");
  if (const Json* name = code.find("AutoModelForSequenceClassification"))
    inexact(keys, "the config's auto_map names the classifier's own code, {}, which may compute anything",
            quote(name->text));
  keys.set(kLabelsKey, labels_in_config(keys.config()));
  keys.set_count(kPoolingKey, static_cast<uint64_t>(Pooling::Mode::kRank));
  return true;
}

// The head decides, whatever pooling_type says: llama.cpp's converter writes none for a classifier, and leaves it to
// the option --reranking.
bool classifier_from_gguf(Keys& keys) {
  keys.ignore({kLabelsKey});  // Other converters write the labels of a model that has no head, too.
  const Tensor* head = keys.find_tensor(fmt::format("{}.weight", kGgufClassifier));
  const std::vector<std::string_view>& classes = keys.model().family->classes;
  const auto name = std::ranges::find_if(classes, is_classifier_class);
  if (head == nullptr || name == classes.end()) return false;
  keys.config().set("architectures", json_array({json_text(*name)}));
  labels_to_config(labels_in_gguf(keys, *head), keys.config());
  return true;
}

}  // namespace

bool classifier_keys(Keys& keys) {
  if (!(keys.to_gguf() ? classifier_to_gguf(keys) : classifier_from_gguf(keys))) return false;
  keys.ignore({kPoolingKey});
  keys.model().pooling.mode = Pooling::Mode::kRank;
  keys.model().generates = false;
  return true;
}

bool is_classifier(const Hyperparameters& config) {
  const std::span<const Json> classes = config.list("architectures");
  return !classes.empty() && is_classifier_class(classes[0].text);
}

void forget_classifier(Hyperparameters& config) {
  if (is_classifier(config)) config.set("architectures", json_array());
}

// transformers assumes two labels, and lets num_labels overrule an id2label of another length.
uint64_t label_count(const Hyperparameters& config) {
  const Json* names = config.find("id2label");
  if (names != nullptr && (names->kind != Json::Kind::kObject || names->items.empty()))
    config.refuse("id2label", "an object with a name for each label");
  const uint64_t count = config.has("num_labels") ? config.size("num_labels")
                         : names != nullptr       ? names->items.size()
                                                  : 2;
  config.require(count <= kMostLabels, fmt::format("{} labels, which is too many", count));
  return count;
}

void classifier_output(const Module& module, std::string_view name, bool has_bias, const Transforms& transforms) {
  const Hyperparameters& config = module.config();
  module.linear(name, kGgufClassifier, label_count(config), config.size("hidden_size"), has_bias, transforms);
}

}  // namespace ferry::models
