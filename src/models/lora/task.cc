#include "models/lora/task.h"

#include <algorithm>

#include "base/fail.h"

namespace ferry::lora {
namespace {

constexpr std::string_view kSequences = "ForSequenceClassification";
constexpr std::string_view kQuestions = "ForQuestionAnswering";
constexpr uint64_t kMostLabels = 1 << 20;

constexpr std::pair<std::string_view, std::string_view> kTasks[] = {
    {"seq_cls", kSequences}, {"token_cls", "ForTokenClassification"}, {"question_ans", kQuestions}};

constexpr std::string_view kHeadModules[] = {"score",  "classifier", "pre_classifier",   "classification_head",
                                             "pooler", "qa_outputs", "sequence_summary", "logits_proj"};
// The layers that have an output for each label.
constexpr std::string_view kLastLayers[] = {"score.weight", "classifier.weight", "out_proj.weight", "qa_outputs.weight",
                                            "logits_proj.weight"};
// The prefixes of the heads of language models, which a classifier drops.
constexpr std::string_view kOldHeads[] = {
    "lm_head.",
    "cls.",
    "predictions.",
    "lm_predictions.",
    "mask_predictions.",
    "vocab_",
    "generator_",
    "sop_classifier.",
    "decoder.bias",
    "decoder.weight",
    "discriminator_predictions.",
    "final_logits_bias",
    "output_projection.",
};
constexpr std::string_view kPoolingModels[] = {"albert", "bert", "deberta", "deberta-v2", "ernie", "megatron-bert"};

// Returns a model class's name without its task: "Llama" for "LlamaForCausalLM".
std::string family_of(const std::string& name) {
  if (name == "Gemma3ForCausalLM") return "Gemma3Text";
  for (const std::string_view ending : {"For", "LMHeadModel", "WithLMHead", "Model"}) {
    if (const size_t at = name.rfind(ending); at != std::string::npos && !name.substr(at).starts_with("Former"))
      return name.substr(0, at);
  }
  return name;
}

// Returns the ending of the trained model's class, such as "ForQuestionAnswering", or "" if the task is unknown.
std::string task_of(const Changes& changes, const AdapterConfig& settings, std::string_view last_layer) {
  const std::string task = settings.task();
  for (const auto& [name, ending] : kTasks) {
    if (task == name) return std::string(ending);
  }
  const std::string recorded = settings.model_class();
  if (const size_t at = recorded.rfind("For"); at != std::string::npos) return recorded.substr(at);
  if (last_layer.ends_with("qa_outputs.weight")) return std::string(kQuestions);
  // A decoder's head for token classification is named "score" too, but has a bias.
  return last_layer == "score.weight" && !changes.contains("score.bias") ? std::string(kSequences) : "";
}

Json numbered_labels(uint64_t count) {
  Json labels = json_object();
  for (uint64_t id = 0; id < count; ++id) {
    labels.items.push_back(json_text(fmt::format("LABEL_{}", id)));
    labels.items.back().key = std::to_string(id);
  }
  return labels;
}

}  // namespace

std::string class_of(const Config& config) {
  const std::span<const Json> classes = config.list("architectures");
  return classes.empty() ? "" : classes[0].text;
}

bool TaskHead::holds(std::string_view name) {
  const std::vector<std::string_view> words = words_of(name);
  for (const std::string_view word : words) {
    if (!word.empty() && is_digit(word[0])) return false;
    if (std::ranges::count(kHeadModules, word) != 0) return true;
  }
  return false;
}

std::optional<TaskHead> TaskHead::find(const Changes& changes, const AdapterConfig& settings, const Config& config) {
  const auto last = std::ranges::find_if(changes, [](const auto& entry) {
    const Tensor* tensor = entry.second.whole();
    const auto ends_so = [&](std::string_view ending) { return entry.first.ends_with(ending); };
    return tensor != nullptr && tensor->shape().size() >= 2 && holds(entry.first) &&
           std::ranges::any_of(kLastLayers, ends_so);
  });
  if (last == changes.end()) return std::nullopt;
  const std::string task = task_of(changes, settings, last->first);
  if (task.empty()) return std::nullopt;

  TaskHead head;
  const std::string family = family_of(class_of(config));
  head.class_name_ = settings.model_class().ends_with(task) ? settings.model_class()
                     : family.empty()                       ? ""
                                                            : family + task;
  head.changes_class_ = head.class_name_.empty() || head.class_name_ != class_of(config);
  head.labels_ = task == "ForMultipleChoice" ? 0 : last->second.whole()->shape()[0];
  if (head.labels_ > kMostLabels)
    fail<UnsupportedError>("the adapter's head has over {} labels", with_commas(kMostLabels));
  const bool pools = task == kSequences || task == "ForMultipleChoice";
  head.needs_pooler_ = pools && std::ranges::count(kPoolingModels, text_of(config.find("model_type"))) != 0;
  head.may_have_pooler_ = !last->first.ends_with("out_proj.weight") && task != kQuestions && task != kTasks[1].second;
  return head;
}

bool TaskHead::drops(std::string_view name) const {
  if (!changes_class_) return false;
  if (!may_have_pooler_ && name.starts_with("pooler.")) return true;
  return std::ranges::any_of(kOldHeads, [&](std::string_view start) { return name.starts_with(start); });
}

void TaskHead::describe(Json& config, const Config& saved) const {
  if (!class_name_.empty()) config.set("architectures", json_array({json_text(class_name_)}));
  if (labels_ == 0) return;

  const auto fits = [&](const Json* labels) { return labels != nullptr && labels->items.size() == labels_; };
  const bool keeps_labels = !changes_class_ && fits(config.find("id2label"));
  if (!keeps_labels) {
    std::erase_if(config.items, [](const Json& member) {
      return member.key == "num_labels" || member.key == "_num_labels" || member.key == "problem_type";
    });
  }
  if (const Json* problem = saved.find("problem_type")) config.set("problem_type", *problem);
  if (keeps_labels && !fits(saved.find("id2label"))) return;
  const Json labels = fits(saved.find("id2label")) ? *saved.find("id2label") : numbered_labels(labels_);
  Json ids = json_object();
  for (const Json& label : labels.items) {
    ids.items.push_back(json_integer(parse_number<int64_t>(label.key).value_or(0)));
    ids.items.back().key = label.text;
  }
  config.set("id2label", labels);
  config.set("label2id", std::move(ids));
}

}  // namespace ferry::lora
