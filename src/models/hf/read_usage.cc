// Reads the settings with which sentence-transformers runs a model, and decides which of them llama.cpp can follow.
//
// max_seq_length is only recorded. sentence-transformers cuts a longer text to that length, whereas llama.cpp leaves
// that to its caller, and both compute the same for the tokens that they are given.
#include "models/hf/modules.h"
#include "models/reranker.h"
#include "models/usage.h"

namespace ferry::models {
namespace {

void record_as(usage::Part part, std::string_view name, const Config& file, std::string_view key, Metadata& recorded) {
  if (const Json* value = file.find(key)) usage::record(part, {json_object({{name, *value}}), file.where()}, recorded);
}

// The length has had several places. Each of these overrules the ones before it.
void record_length(std::span<const Attachment> files, const Modules& modules, const Model& model, const Limits& limits,
                   Metadata& recorded) {
  constexpr std::string_view kLength = "max_seq_length";
  const auto record = [&](const Config& file, std::string_view key) {
    record_as(usage::Part::kTransformer, kLength, file, key, recorded);
  };
  // An encoder's tokenizer keeps its own model_max_length.
  if (modules.are_listed || (model.family->generates && model.pooling.mode == Pooling::Mode::kRank)) {
    record(Config::read(files, tokenizers::kSettingsFile, limits), "model_max_length");
    if (recorded.get<uint32_t>(usage::key(kLength)) >= model.config.size("max_position_embeddings"))
      recorded.erase(usage::key(kLength));
  }
  const Config& transformer = modules.transformer;
  record(transformer, kLength);
  for (const std::string_view name : {"processor_kwargs", "tokenizer_args"})
    record(transformer.part(name), "model_max_length");
  record(transformer.part("processing_kwargs").part("text"), "max_length");
}

void follow_lower_case(Model& model, const Context& context) {
  if (!model.tokenizer || !model.usage.contains(usage::key("do_lower_case"))) return;
  if (model.tokenizer->kind == tokenizers::Kind::kWordPiece) {
    model.tokenizer->lowercase = true;
  } else {
    inexact(context, "the model has do_lower_case set, and llama.cpp does not put text in lower case");
  }
}

void check_output(const Model& model, const Context& context) {
  const uint64_t size = model.dense.empty() ? model.config.size("hidden_size") : model.dense.back().out_features();
  if (const uint64_t kept = model.usage.get<uint32_t>(usage::key("truncate_dim")).value_or(size); kept < size)
    inexact(context, "the model's truncate_dim keeps {} of an embedding's {} values, and llama.cpp all", kept, size);
  const std::string similarity = model.usage.get<std::string>(usage::key("similarity_fn_name")).value_or("cosine");
  if (similarity != "cosine" && !model.pooling.normalizes) {
    warn(context.on_warning,
         "the model compares embeddings by {} without normalizing them, so run llama.cpp with --embd-normalize -1",
         quote(similarity));
  }
}

}  // namespace

Metadata read_usage(std::span<const Attachment> files, const Modules& modules, const Model& model,
                    const Context& context) {
  Metadata recorded;
  if (model.pooling.mode == Pooling::Mode::kRank) {
    // Before version 5.4, a CrossEncoder has no modules, and keeps its activation in config.json.
    const Config& config = model.config.all();
    record_as(usage::Part::kModel, "activation_fn", config, "sbert_ce_default_activation_function", recorded);
    record_as(usage::Part::kModel, "activation_fn", config.part("sentence_transformers"), "activation_fn", recorded);
  }
  usage::record(usage::Part::kTransformer, modules.transformer, recorded);
  recorded.erase(usage::key("max_seq_length"));
  record_length(files, modules, model, context.limits, recorded);
  if (modules.are_listed)
    usage::record(usage::Part::kModel, Config::read(files, kSentenceModelFile, context.limits), recorded);
  if (modules.logit_score) usage::record(usage::Part::kLogitScore, *modules.logit_score, recorded);
  return recorded;
}

void follow_usage(const Modules& modules, Model& model, const Context& context) {
  follow_lower_case(model, context);
  if (model.pooling.gives_vector()) check_output(model, context);
  // A reranker's template holds its prompt, and the caller of a language model writes the whole prompt anyway.
  if (rerank_template_in(model) != nullptr || (modules.logit_score && model.generates) || !model.tokenizer) return;
  if (!usage::default_prompt(model.usage).empty()) {
    inexact(context, "the model's default_prompt_name puts the prompt {} before each text, and llama.cpp does not",
            quote(model.usage.require<std::string>(usage::key("default_prompt_name"))));
  }
  if (modules.applies_chat_template()) {
    inexact(context,
            "the modality_config of {} has \"message\", which wraps each text in the chat template, and llama.cpp "
            "does not, so its caller would have to",
            kTransformerFile);
  }
}

}  // namespace ferry::models
