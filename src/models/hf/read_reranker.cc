// Finds out whether a folder's Qwen3 is a reranker, and how it joins a query and a document. Qwen3-Reranker has the
// class of a chat model, so only its modules, its name or the user can tell.
#include <algorithm>

#include "base/names.h"
#include "models/classifier.h"
#include "models/hf/pair_template.h"
#include "models/hf/reader.h"
#include "models/reranker.h"
#include "models/usage.h"

namespace ferry::models {
namespace {

// Qwen3-Reranker was trained on this text, which its model card gives.
std::string qwen3_rerank_template(std::string_view instruction) {
  if (instruction.empty()) instruction = "Given a web search query, retrieve relevant passages that answer the query";
  return fmt::format(
      "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
      "provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n<Instruct>: {}\n"
      "<Query>: {}\n<Document>: {}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
      instruction, kQueryMark, kDocumentMark);
}

// The match must start in the first word, since a name may be a title such as "A chat model for Qwen3-Reranker".
bool names_qwen3_reranker(const std::string& name) {
  const std::string plain = replace_all(replace_all(lower_case(name), "_", "-"), " ", "-");
  return std::min(plain.find("qwen3-reranker"), plain.find("qwen3-vl-reranker")) < name.find(' ');
}

// Whether a language model is to score its answers. Only a conversion and a comparison need to know.
bool scores_answers(const FolderChoice& choice, const Modules& modules, bool is_named, const Model& model) {
  if (choice.like != nullptr) return choice.like->find(fmt::format("{}.weight", kGgufClassifier)) != nullptr;
  if (choice.pooling) return choice.pooling == Pooling::Mode::kRank;
  return choice.folder_name && model.generates && (modules.logit_score || is_named);
}

void settle_answers(const Archive& source, const FolderChoice& choice, Model& model, const Context& context) {
  const std::pair<std::string, std::string_view> answers[] = {{usage::key("true_token_id"), "yes"},
                                                              {usage::key("false_token_id"), "no"}};
  if (model.usage.contains(answers[0].first)) return check_answers(model, context);
  const std::optional<tokenizers::Tokenizer> own =
      model.tokenizer ? std::nullopt : std::optional(read_tokenizer(source, choice, model, context));
  for (const auto& [key, word] : answers) {
    const std::optional<uint32_t> id = (own ? own : model.tokenizer)->find(word);
    if (!id) {
      fail<FormatError>(
          "{}: a reranker answers with the token {}, which the tokenizer lacks; --metadata {}.{}=0 converts the model "
          "as a language model",
          printable(context.where), quote(word), model.family->architecture, kPoolingKey);
    }
    model.usage.set(key, *id);
  }
}

void check_softmax_classifier(const Model& model, bool has_template, const Context& context) {
  const Hyperparameters& config = model.config;
  const std::string problem = config.text("problem_type");
  if (label_count(config) > 1 && (problem == "multi_label_classification" || problem == "regression"))
    inexact(context, "llama.cpp gives the softmax of the labels, which does not suit the problem_type {}",
            quote(problem));
  const std::optional<tokenizers::Tokenizer>& tokenizer = model.tokenizer;
  if (tokenizer && tokenizer->add_eos_token && !has_template &&
      integer_of(config.find("pad_token_id")) == tokenizer->ids[tokenizers::kEos]) {
    inexact(context,
            "the tokenizer ends each text with the pad_token_id, which transformers' classifier skips, and llama.cpp's "
            "reads");
  }
}

// Returns the chat template that a CrossEncoder applies to a pair, or "" if it applies none.
std::string chat_template_for_pairs(const Modules& modules, const tokenizers::Tokenizer& tokenizer) {
  if (modules.are_listed && !modules.applies_chat_template()) return "";
  // The setting holds the name of one of the tokenizer's templates, or a template's text.
  const std::string chosen = modules.transformer.part("processing_kwargs").part("chat_template").text("chat_template");
  const auto found =
      std::ranges::find(tokenizer.templates, chosen.empty() ? "default" : chosen, &tokenizers::ChatTemplate::name);
  return found != tokenizer.templates.end() ? found->text : chosen;
}

// Whether the model's prompt is the result of the chat template. A template need not name the roles of a pair, since it
// may take the messages by their places. But Qwen3-Reranker was released with a chat model's template, which it does
// not use, and which loops over the messages.
bool needs_chat_template(const std::string& chat_template, const Modules& modules, bool is_named) {
  if (takes_pairs(chat_template)) return true;
  const bool is_unused = is_named && chat_template.find(" in messages") != std::string::npos;
  return modules.applies_chat_template() && !chat_template.empty() && !is_unused;
}

// Returns "" for a model that takes the query and the document as a plain pair.
std::string rerank_template_for(const Modules& modules, bool is_named, const Model& model, const Context& context) {
  const std::string prompt = usage::default_prompt(model.usage);
  const std::string chat_template = chat_template_for_pairs(modules, *model.tokenizer);
  if (std::optional<std::string> rendered = rerank_template_from(chat_template, prompt)) return std::move(*rendered);
  if (const std::string* own = rerank_template_in(model)) return *own;
  if (needs_chat_template(chat_template, modules, is_named)) {
    inexact(context,
            "the chat template that joins a query and a document cannot be translated; write its result, with {} and "
            "{} for the two, to {}{}.jinja",
            kQueryMark, kDocumentMark, tokenizers::kTemplatesFolder, kRerankTemplate);
    return qwen3_rerank_template(prompt);
  }
  const bool takes_plain_pairs =
      is_classifier(model.config) ||
      (modules.transformer.find("modality_config") != nullptr && !modules.applies_chat_template());
  return is_named || !takes_plain_pairs ? qwen3_rerank_template(prompt) : "";
}

void add_rerank_template(const Modules& modules, bool is_named, Model& model, const Context& context) {
  std::string text = rerank_template_for(modules, is_named, model, context);
  if (text.empty()) return;
  std::vector<tokenizers::ChatTemplate>& templates = model.tokenizer->templates;
  std::erase_if(templates, [](const tokenizers::ChatTemplate& one) { return one.name == kRerankTemplate; });
  templates.push_back({std::string(kRerankTemplate), std::move(text)});
  tokenizers::omit_eos_from_chat_prompts(*model.tokenizer);
}

}  // namespace

bool describes_reranker(const Archive& folder, std::string_view name, const Model& model, const Limits& limits) {
  if (!has_softmax_head(*model.family)) return false;
  const WarningHandler quiet;
  const Context context{model.config.all().where(), limits, quiet, true};
  Model described(*model.family, model.config.all());
  return std::ranges::any_of(read_description(folder, name, described, context), names_qwen3_reranker) ||
         read_modules(folder.attachments, context).logit_score.has_value();
}

void read_reranker(const Archive& source, const FolderChoice& choice, const Modules& modules,
                   std::span<const std::string> names, Model& model, const Context& context) {
  if (!has_softmax_head(*model.family)) {
    if (modules.logit_score && choice.pooling != Pooling::Mode::kNone) {
      inexact(context,
              "llama.cpp cannot apply a LogitScore module to a {0} model, so the output is a language model and no "
              "reranker, as it is with --metadata {0}.{1}=0",
              model.family->architecture, kPoolingKey);
    }
    return;
  }
  const bool is_named = std::ranges::any_of(names, names_qwen3_reranker);
  if (!is_classifier(model.config)) {
    if (model.pooling.gives_vector() || !scores_answers(choice, modules, is_named, model)) return;
    settle_answers(source, choice, model, context);
    model.pooling.mode = Pooling::Mode::kRank;
    model.generates = false;
  }
  if (model.tokenizer) add_rerank_template(modules, is_named, model, context);
  if (is_classifier(model.config)) check_softmax_classifier(model, rerank_template_in(model) != nullptr, context);
}

}  // namespace ferry::models
