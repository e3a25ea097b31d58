// Reads a Hugging Face folder into a Model. config.json selects the family and gives the hyperparameters, and each
// weight that the family lists is then looked up in the checkpoint and checked against its expected shape.
#include <algorithm>

#include "models/classifier.h"
#include "models/hf/reader.h"
#include "models/keys.h"

namespace ferry::models {
namespace {

// A bare model, such as LlamaModel, gives hidden states and has no head.
bool is_bare(const Config& config) {
  const std::span<const Json> classes = config.list("architectures");
  const std::string_view name = classes.empty() ? "" : trimmed(classes[0].text);
  return name.ends_with("Model") && !name.ends_with("LMHeadModel");
}

// The user may make an embedder of a model whose folder does not say that it is one.
Pooling pooling_of(const Modules& modules, const FolderChoice& choice, const Hyperparameters& config) {
  const Pooling given{.mode = choice.pooling.value_or(Pooling::Mode::kNone), .normalizes = true};
  return given.gives_vector() && !modules.pooling.gives_vector() && !is_classifier(config) ? given : modules.pooling;
}

// An encoder's classifier serves only the pooling "rank", so with any other the user asks for the bare model.
void drop_unwanted_classifier(const FolderChoice& choice, Model& model) {
  const bool ranks = choice.pooling.value_or(Pooling::Mode::kRank) == Pooling::Mode::kRank;
  if (!ranks && !model.family->generates && is_classifier(model.config))
    model.config.set("architectures", json_array({json_text(model.family->classes[0])}));
}

Metadata read_sampling(const Config& generation) {
  Metadata sampling;
  for (const auto& [key, gguf] : kSamplingKeys) {
    const bool applies = generation.flag("do_sample") != false || key == "repetition_penalty";
    const std::optional<float> value = applies ? generation.real(key) : std::nullopt;
    if (value)
      sampling.set(std::string(gguf),
                   key == "top_k" ? Value(static_cast<int32_t>(std::clamp(*value, -1.0F, 1e9F))) : Value(*value));
  }
  return sampling;
}

}  // namespace

tokenizers::Tokenizer read_tokenizer(const Archive& source, const FolderChoice& choice, const Model& model,
                                     const Context& context) {
  if (!tokenizers::has_tokenizer(source.attachments)) {
    fail<FormatError>(
        "{}: the folder has no {} or {}; copy the model's tokenizer into it, or go without one with --metadata {}=none",
        printable(context.where), tokenizers::kJsonFile, tokenizers::kSentencePieceFile, tokenizers::kModelKey);
  }
  return tokenizers::read_folder({source.attachments, model.config.all(),
                                  static_cast<uint32_t>(model.config.size("vocab_size")), model.family->tokenizer_class,
                                  choice.pre_tokenizer, context.limits, context.on_warning, context.allow_inexact});
}

Model read_folder(const Archive& source, const FolderChoice& choice, const Context& context) {
  const std::span<const Attachment> files = source.attachments;
  const Config whole = Config::read(files, kConfigFile, context.limits);
  const Config generation = Config::read(files, kGenerationFile, context.limits);
  // The modules come first, so that a model such as a StaticEmbedding is refused by its module's name.
  const Modules modules = read_modules(files, context);
  const Family& family = family_of(whole, choice, context);

  // A family's keys and weights depend on whether the model pools or generates.
  Model model(family, text_config_of(whole));
  model.type_layer = choice.type_layer;
  drop_unwanted_classifier(choice, model);
  model.pooling = pooling_of(modules, choice, model.config);
  model.generates = family.generates && !is_bare(whole) && model.pooling.mode == Pooling::Mode::kNone;
  if (const Json* start = generation.find(kStartTokenKey)) model.config.set(kStartTokenKey, *start);
  Keys(model, context, !choice.for_gemma_cpp, &source.tensors, files).map_all();
  read_weights(source.tensors, choice, model, context);
  model.dense = read_dense_modules(files, modules, model, context);
  if (choice.for_gemma_cpp && !model.dense.empty()) inexact(context, "SBS cannot hold a Dense module");

  model.usage = read_usage(files, modules, model, context);
  model.sampling = read_sampling(generation);
  std::vector<std::string> names;
  if (choice.folder_name) names = read_description(source, *choice.folder_name, model, context);
  if (choice.with_tokenizer) model.tokenizer = read_tokenizer(source, choice, model, context);
  if (model.tokenizer && family.check_tokenizer != nullptr) family.check_tokenizer(model, context);

  // A reranker needs the names and the tokenizer, and its template then settles which prompts llama.cpp can follow.
  read_reranker(source, choice, modules, names, model, context);
  follow_usage(modules, model, context);
  return model;
}

}  // namespace ferry::models
