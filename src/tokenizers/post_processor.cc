// The post-processor of tokenizer.json, which puts special tokens around a text and between the texts of a pair.
// llama.cpp has three flags instead, from which its rerankers build a pair:
//
//   BOS  first text  EOS  SEP  second text  EOS
//
// So BERT's "[CLS] a [SEP] b [SEP]" has [SEP] as its EOS and lacks add_sep_token, while RoBERTa's
// "<s> a </s></s> b </s>" has that flag.
#include <algorithm>

#include "base/fail.h"
#include "tokenizers/pipeline.h"
#include "tokenizers/pre_tokenizers.h"
#include "tokenizers/tokenizer_json.h"

namespace ferry::tokenizers {
namespace {

// The pipeline's members for the original post-processor, and for the flags that it was stored with.
constexpr std::string_view kOriginalProcessorKey = "original_post_processor";
constexpr std::string_view kAddedIdsKey = "added_ids";

// Returns the tokens of a template, with "" in the place of each text.
std::vector<std::string> template_tokens(const Json* items) {
  std::vector<std::string> tokens;
  for (const Json& item : items != nullptr ? std::span(items->items) : std::span<const Json>()) {
    const Json* token = item.find("SpecialToken");
    if (token == nullptr || token->find("id") != nullptr)
      tokens.push_back(token != nullptr ? token->find("id")->text : "");
  }
  return tokens;
}

std::string added_ids_of(const Tokenizer& tokenizer) {
  const auto id = [&](bool adds, Role role) { return adds ? int64_t{*tokenizer.ids[role]} : -1; };
  return fmt::format("{} {} {}", id(tokenizer.add_bos_token, kBos), id(tokenizer.add_eos_token, kEos),
                     id(tokenizer.add_sep_token, kSep));
}

bool classifies_pairs(const FolderRequest& request) {
  return std::ranges::any_of(request.model_config.list("architectures"),
                             [](const Json& name) { return name.text.ends_with("ForSequenceClassification"); });
}

// Sets add_sep_token if the pair needs it. Returns whether llama.cpp then builds the same pair.
bool fit_pair(VocabularyFile& read, bool any_separator) {
  if (read.pair.empty() || read.pair == pair_of(read, "")) return true;
  const size_t at = read.before.size() + 1 + read.after.size();
  if (at >= read.pair.size() || read.pair != pair_of(read, read.pair[at])) return false;
  Tokenizer& tokenizer = read.tokenizer;
  const std::optional<uint32_t> id = tokenizer.find(read.pair[at]);
  const bool is_separator =
      tokenizer.ids[kSep] ? id == tokenizer.ids[kSep] : any_separator || id == tokenizer.ids[kEos];
  if (!id || !is_separator) return false;
  tokenizer.ids[kSep] = id;
  tokenizer.add_sep_token = true;
  return true;
}

// Whether the tokenizer's kind joins a pair as llama.cpp does. The others repeat the BOS before the second text.
bool joins_pairs(const Tokenizer& tokenizer) {
  return tokenizer.add_eos_token && (tokenizer.kind == Kind::kWordPiece || tokenizer.kind == Kind::kUnigram ||
                                     tokenizer.add_sep_token || tokenizer.pre_tokenizer == "modern-bert");
}

Json template_from_flags(const Tokenizer& tokenizer) {
  const bool joins = joins_pairs(tokenizer);
  const bool has_types = !joins || (tokenizer.kind == Kind::kWordPiece && !tokenizer.add_sep_token);
  Json special = json_object();
  Json single = json_array();
  Json pair = json_array();
  for (const bool second : {false, true}) {
    const auto add = [&](std::string_view kind, std::string_view id) {
      const Json type = json_integer(second && has_types ? 1 : 0);
      pair.items.push_back(json_object({{kind, json_object({{"id", json_text(id)}, {"type_id", type}})}}));
    };
    const auto add_token = [&](Role role) {
      const uint32_t id = *tokenizer.ids[role];
      const Json text = json_text(tokenizer.tokens[id].text);
      add("SpecialToken", text.text);
      special.set(text.text,
                  json_object({{"id", text}, {"ids", json_array({json_integer(id)})}, {"tokens", json_array({text})}}));
    };
    if (tokenizer.add_sep_token && second) add_token(kSep);
    if (tokenizer.add_bos_token && !(second && joins)) add_token(kBos);
    add("Sequence", second ? "B" : "A");
    if (tokenizer.add_eos_token) add_token(kEos);
    if (!second) single = pair;
  }
  return json_object(
      {{"type", json_text("TemplateProcessing")}, {"single", single}, {"pair", pair}, {"special_tokens", special}});
}

}  // namespace

std::vector<std::string> pair_of(const VocabularyFile& read, std::string_view separator) {
  std::vector<std::string> pair = read.before;
  for (const bool second : {false, true}) {
    if (second && !separator.empty()) pair.emplace_back(separator);
    pair.emplace_back();
    pair.insert(pair.end(), read.after.begin(), read.after.end());
  }
  return pair;
}

void read_post_processor(const Config& root, VocabularyFile& read) {
  read.has_post_processor = true;
  if (root.find(kPostProcessor) != nullptr) read.post_processor = *root.find(kPostProcessor);
  const std::vector<const Json*> steps = steps_of(&read.post_processor);
  for (const Json* step : steps) {
    // The processors of BERT and RoBERTa give their two tokens as [text, id].
    for (const auto& [key, tokens] : {std::pair("cls", &read.before), {"sep", &read.after}}) {
      if (const Json* token = step->find(key); token != nullptr && !token->items.empty())
        tokens->push_back(token->items[0].text);
    }
    std::vector<std::string>* side = &read.before;
    for (std::string& token : template_tokens(step->find("single"))) {
      token.empty() ? void(side = &read.after) : side->push_back(std::move(token));
    }
    if (step->find("pair") != nullptr) read.pair = template_tokens(step->find("pair"));
  }
  const auto is_robertas = [](const Json* step) { return type_of(step) == "robertaprocessing"; };
  if (!read.after.empty() && std::ranges::any_of(steps, is_robertas)) read.pair = pair_of(read, read.after.back());
}

void settle_pairs(VocabularyFile& read, const FolderRequest& request) {
  Tokenizer& tokenizer = read.tokenizer;
  if (!tokenizer.add_eos_token || read.after.empty()) return;
  const bool classifies = classifies_pairs(request);
  if (!fit_pair(read, classifies) && classifies)
    inexact(request, "llama.cpp cannot join two texts as the pair template in the post_processor of {} does",
            kJsonFile);
  if (read.post_processor.kind == Json::Kind::kNull || tokenizer.pipeline.find(kPostProcessor) != nullptr) return;
  tokenizer.pipeline.set(kOriginalProcessorKey, read.post_processor);
  tokenizer.pipeline.set(kAddedIdsKey, json_text(added_ids_of(tokenizer)));
}

Json post_processor_of(const Tokenizer& tokenizer) {
  const Json* original = tokenizer.pipeline.find(kOriginalProcessorKey);
  const bool still_fits = text_of(tokenizer.pipeline.find(kAddedIdsKey)) == added_ids_of(tokenizer);
  return original != nullptr && still_fits ? *original : template_from_flags(tokenizer);
}

}  // namespace ferry::tokenizers
