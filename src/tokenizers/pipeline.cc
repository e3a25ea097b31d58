#include "tokenizers/pipeline.h"

#include <algorithm>

#include "base/fail.h"
#include "base/names.h"
#include "tokenizers/encoder_classes.h"

namespace ferry::tokenizers {
namespace {

constexpr std::string_view kSettingsKey = "settings";
constexpr std::string_view kOutlineKey = "outline";
constexpr std::string_view kFlagsKey = "token_flags";  // Runs of tokens with equal flags, as [first id, count, flags].

// The tokenizer classes that are part of transformers, and whose names are therefore safe to keep.
constexpr std::string_view kClasses[] = {"LlamaTokenizer", "CodeLlamaTokenizer", "GemmaTokenizer", "Qwen2Tokenizer",
                                         "GPT2Tokenizer"};
constexpr std::string_view kFlags[] = {
    "add_prefix_space", "legacy",        "split_special_tokens",  "clean_up_tokenization_spaces",
    "do_lower_case",    "strip_accents", "tokenize_chinese_chars"};
constexpr std::string_view kInputNames[] = {"input_ids", "token_type_ids", "attention_mask"};

// Whether a member of tokenizer_config.json is copied to GGUF and back. Only known keys with known values are copied,
// so that a GGUF cannot make transformers load code.
bool is_kept(const Json& member) {
  if (member.key == "tokenizer_class") {
    const std::string_view name = member.text;
    return find_encoder_class(name) != nullptr ||
           std::ranges::count(kClasses, name.substr(0, name.size() - (name.ends_with("Fast") ? 4 : 0))) != 0;
  }
  if (member.key == "model_max_length") return member.as_unsigned().has_value();
  if (member.key == "extra_ids") return member.as_unsigned().value_or(UINT64_MAX) <= UINT16_MAX;
  if (member.key == "model_input_names") {
    const auto is_known = [](const Json& name) { return std::ranges::count(kInputNames, name.text) != 0; };
    return member.kind == Json::Kind::kArray && !member.items.empty() && std::ranges::all_of(member.items, is_known);
  }
  if (member.key == "padding_side" || member.key == "truncation_side")
    return member.text == "left" || member.text == "right";
  if (member.key == "bos_token") return member.kind == Json::Kind::kNull;  // GGUF's BOS then comes from config.json.
  return member.kind == Json::Kind::kBool && std::ranges::count(kFlags, member.key) != 0;
}

void copy_kept(const Json& from, Json& to) {
  for (const Json& member : from.items) {
    if (is_kept(member)) to.set(member.key, member);
  }
}

// Summarizes the GGUF keys that the pipeline depends on, so that a later edit of those keys can be noticed.
std::string outline_of(const Tokenizer& tokenizer) {
  if (tokenizer.kind == Kind::kByteLevel) return tokenizer.pre_tokenizer;
  if (tokenizer.kind == Kind::kMergedPieces) return "gemma4";
  if (tokenizer.kind == Kind::kWordPiece)
    return fmt::format("wordpiece, lowercase {}, strip accents {}", tokenizer.lowercase, tokenizer.strip_accents);
  if (tokenizer.kind == Kind::kUnigram) {
    return fmt::format("unigram, space in front {}, remove extra spaces {}", tokenizer.add_space_prefix,
                       tokenizer.remove_extra_whitespaces);
  }
  return tokenizer.add_space_prefix ? "sentencepiece, with a space in front" : "sentencepiece";
}

Json runs_of_flags(std::span<const Token> tokens) {
  Json runs = json_array();
  for (uint32_t first = 0, end = 0; first < tokens.size(); first = end) {
    while (end < tokens.size() && tokens[end].flags == tokens[first].flags) ++end;
    if (tokens[first].flags != 0)
      runs.items.push_back(
          json_array({json_integer(first), json_integer(end - first), json_integer(tokens[first].flags)}));
  }
  return runs;
}

void take_flags(const Config& pipeline, std::span<Token> tokens) {
  uint64_t end = 0;
  for (const Json& run : pipeline.list(kFlagsKey)) {
    const auto number = [&](size_t i) {
      return run.items.size() == 3 ? run.items[i].as_unsigned().value_or(UINT64_MAX) : UINT64_MAX;
    };
    if (number(0) < end || number(0) > tokens.size() || number(1) > tokens.size() - number(0))
      pipeline.refuse(kFlagsKey, "runs of tokens, in order");
    end = number(0) + number(1);
    for (Token& token : tokens.subspan(number(0), number(1))) {
      token.flags = static_cast<uint8_t>(number(2));
      if ((token.flags & kHasSpaceMarks) != 0) token.text = replace_all(token.text, " ", kSpaceMark);
    }
  }
}

}  // namespace

void keep_settings(const Config& settings, Tokenizer& tokenizer) {
  Json kept = json_object();
  copy_kept(settings.json(), kept);
  if (!kept.items.empty()) tokenizer.pipeline.set(kSettingsKey, std::move(kept));
}

void restore_settings(const Tokenizer& tokenizer, Json& settings) {
  if (const Json* kept = tokenizer.pipeline.find(kSettingsKey)) copy_kept(*kept, settings);
  if (tokenizer.add_bos_token) settings.set("bos_token", json_text(tokenizer.tokens[*tokenizer.ids[kBos]].text));
}

std::optional<std::string> pipeline_text(const Tokenizer& tokenizer) {
  Json pipeline = tokenizer.pipeline;
  if (Json runs = runs_of_flags(tokenizer.tokens); !runs.items.empty()) pipeline.set(kFlagsKey, std::move(runs));
  if (pipeline.items.empty()) return std::nullopt;
  pipeline.set(kOutlineKey, json_text(outline_of(tokenizer)));
  return pipeline.dump();
}

void take_pipeline(const Config& pipeline, Tokenizer& tokenizer) {
  if (pipeline.find(kOutlineKey) == nullptr || pipeline.text(kOutlineKey) != outline_of(tokenizer)) return;
  tokenizer.pipeline = pipeline.json();
  take_flags(pipeline, tokenizer.tokens);
}

}  // namespace ferry::tokenizers
