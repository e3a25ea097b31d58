// Writes the files with which a folder runs as a SentenceTransformer or a CrossEncoder. An embedder gets the type names
// and keys of version 2, which all later versions read. A CrossEncoder has modules only from version 5.4.
#include <algorithm>

#include "models/hf/modules.h"
#include "models/hf/pair_template.h"
#include "models/reranker.h"
#include "models/usage.h"

namespace ferry::models {
namespace {

class ModuleWriter {
 public:
  // Lists a module, and returns the name of its subfolder.
  std::string add(std::string_view package, std::string_view kind) {
    const auto index = static_cast<int64_t>(list_.items.size());
    std::string folder = index == 0 ? "" : fmt::format("{}_{}", index, kind);
    list_.items.push_back(
        json_object({{"idx", json_integer(index)},
                     {"name", json_text(std::to_string(index))},
                     {"path", json_text(folder)},
                     {"type", json_text(fmt::format("sentence_transformers.{}.{}", package, kind))}}));
    return folder;
  }

  void add(std::string_view package, std::string_view kind, const Json& config) {
    add_settings(fmt::format("{}/{}", add(package, kind), kConfigFile), config);
  }

  void add_dense(const Dense& module, std::string_view feature) {
    std::ranges::move(write_dense_module(module, add("models", "Dense"), feature), std::back_inserter(files_));
  }

  void add_settings(std::string_view name, const Json& settings) {
    if (!settings.items.empty()) files_.push_back(json_attachment(name, settings));
  }

  std::vector<Attachment> finish() {
    files_.push_back(json_attachment(kModulesFile, list_));
    return std::move(files_);
  }

 private:
  Json list_ = json_array();
  std::vector<Attachment> files_;
};

Json pooling_config(const Model& model) {
  const auto size = static_cast<int64_t>(model.config.size("hidden_size"));
  Json config = json_object({{"word_embedding_dimension", json_integer(size)}});
  for (const PoolingName& known : kPoolingNames) config.set(known.flag, json_flag(known.mode == model.pooling.mode));
  return config;
}

std::vector<Attachment> embedder_modules(const Model& model) {
  const bool pools = model.pooling.gives_vector();
  ModuleWriter modules;
  modules.add("models", "Transformer");
  if (pools) modules.add("models", "Pooling", pooling_config(model));
  for (const Dense& module : model.dense) modules.add_dense(module, pools ? kPooledFeature : kTokenFeature);
  if (pools && model.pooling.normalizes) modules.add("models", "Normalize");
  modules.add_settings(kTransformerFile, usage::settings_of(usage::Part::kTransformer, model.usage));
  modules.add_settings(kSentenceModelFile, usage::settings_of(usage::Part::kModel, model.usage));
  return modules.finish();
}

// Returns the chat template with which a CrossEncoder must join a query and a document: the name of one of the
// tokenizer's, or else the text of a new one. It is empty if the two are tokenized as a plain pair.
std::string pair_template_for(const Model& model) {
  if (!model.tokenizer) return "";
  const std::string* wanted = rerank_template_in(model);
  const std::string prompt = usage::default_prompt(model.usage);
  for (const auto& [name, text] : model.tokenizer->templates) {
    if (wanted != nullptr ? rerank_template_from(text, prompt) == *wanted : model.generates && takes_pairs(text))
      return name;
  }
  return wanted != nullptr ? chat_template_from(*wanted) : "";
}

Json cross_encoder_transformer(const Model& model, bool is_language_model) {
  Json settings = usage::settings_of(usage::Part::kTransformer, model.usage);
  Json method = json_object({{"method", json_text("forward")}, {"method_output_name", json_text("logits")}});
  Json modalities = json_object({{"text", method}});
  const std::string chat_template = pair_template_for(model);
  method.set("format", json_text("flat"));
  if (!chat_template.empty()) modalities.set("message", method);
  // transformers has no class for text generation from a Qwen3-VL's config.
  const std::string_view generation = model.family->architecture == "qwen3vl" ? "any-to-any" : "text-generation";
  settings.set("transformer_task", json_text(is_language_model ? generation : "sequence-classification"));
  settings.set("modality_config", std::move(modalities));
  settings.set("module_output_name", json_text(is_language_model ? "causal_logits" : "scores"));
  if (!chat_template.empty() && chat_template != "default") {
    settings.set("processing_kwargs",
                 json_object({{"chat_template", json_object({{"chat_template", json_text(chat_template)}})}}));
  }
  return settings;
}

std::vector<Attachment> cross_encoder_modules(const Model& model, const Json& answers) {
  ModuleWriter modules;
  modules.add("base.modules.transformer", "Transformer");
  if (!answers.items.empty()) modules.add("cross_encoder.modules.logit_score", "LogitScore", answers);
  modules.add_settings(kTransformerFile, cross_encoder_transformer(model, !answers.items.empty()));
  Json settings = usage::settings_of(usage::Part::kModel, model.usage);
  settings.set("model_type", json_text("CrossEncoder"));
  modules.add_settings(kSentenceModelFile, settings);
  return modules.finish();
}

}  // namespace

std::vector<Attachment> write_modules(const Model& model, Json& config) {
  if (model.pooling.gives_vector() || !model.dense.empty()) return embedder_modules(model);
  const Json answers = usage::settings_of(usage::Part::kLogitScore, model.usage);
  if (!answers.items.empty()) return cross_encoder_modules(model, answers);
  if (model.pooling.mode != Pooling::Mode::kRank) return {};
  // Every version of CrossEncoder reads a classifier's activation from config.json, so that alone needs no modules.
  const std::optional<std::string> activation = model.usage.get<std::string>(usage::key("activation_fn"));
  if (activation) config.set("sentence_transformers", json_object({{"activation_fn", json_text(*activation)}}));
  const bool has_templates = model.tokenizer && !model.tokenizer->templates.empty();
  if (model.usage.size() == (activation ? 1 : 0) && !has_templates) return {};
  return cross_encoder_modules(model, answers);
}

}  // namespace ferry::models
