#include "tokenizers/wordpiece.h"

#include <algorithm>

#include "base/fail.h"
#include "tokenizers/pipeline.h"
#include "tokenizers/pre_tokenizers.h"
#include "tokenizers/sentencepiece.h"

namespace ferry::tokenizers {
namespace {

// The options of BertNormalizer. llama.cpp's WordPiece has all of them on, and only later builds can turn off the
// first two.
struct BertOptions {
  bool lowercase = false;
  bool strip_accents = false;
  bool splits_chinese = false;
  bool cleans_text = false;
};

// Adds a normalizer step's effect to `options`. Returns false for a step that BertNormalizer has no option for.
bool take_bert_step(const Config& step, BertOptions& options) {
  const std::string type = type_of(&step.json());
  if (type == "bertnormalizer") {
    const bool lowercase = step.flag("lowercase").value_or(true);
    options.lowercase = options.lowercase || lowercase;
    options.strip_accents = options.strip_accents || step.flag("strip_accents").value_or(lowercase);
    options.splits_chinese = step.flag("handle_chinese_chars").value_or(true);
    options.cleans_text = step.flag("clean_text").value_or(true);
    return true;
  }
  options.lowercase = options.lowercase || type == "lowercase";
  options.strip_accents = options.strip_accents || type == "stripaccents";
  return type == "lowercase" || type == "stripaccents" || type == "nfd" || type == "strip";
}

BertOptions bert_options_in_json(const Json& pipeline, const Leniency& leniency) {
  BertOptions options;
  std::vector<std::string> left_out;
  for (const Json* step : steps_of(pipeline.find("normalizer"))) {
    if (!take_bert_step({*step, std::string(kJsonFile)}, options)) left_out.push_back(type_of(step));
  }
  for (const Json* step : steps_of(pipeline.find("pre_tokenizer"))) {
    if (type_of(step) != "bertpretokenizer") left_out.push_back(type_of(step));
  }
  report_left_out_steps(left_out, leniency);
  return options;
}

BertOptions bert_options_in_settings(const Config& settings) {
  const bool lowercase = settings.flag("do_lower_case").value_or(true);
  return {.lowercase = lowercase,
          .strip_accents = settings.flag("strip_accents").value_or(lowercase),
          .splits_chinese = settings.flag("tokenize_chinese_chars").value_or(true),
          .cleans_text = true};
}

Json bert_stages(const BertOptions& options) {
  const Json strips = options.strip_accents == options.lowercase ? Json() : json_flag(options.strip_accents);
  const Json normalizer = json_object({{"type", json_text("BertNormalizer")},
                                       {"clean_text", json_flag(options.cleans_text)},
                                       {"handle_chinese_chars", json_flag(options.splits_chinese)},
                                       {"strip_accents", strips},
                                       {"lowercase", json_flag(options.lowercase)}});
  const Json decoder = json_object(
      {{"type", json_text("WordPiece")}, {"prefix", json_text(kContinuationMark)}, {"cleanup", json_flag(true)}});
  return json_object({{"normalizer", normalizer},
                      {"pre_tokenizer", json_object({{"type", json_text("BertPreTokenizer")}})},
                      {"decoder", decoder},
                      {kIgnoreMergesKey, json_flag(false)}});
}

void check_bert_options(const BertOptions& options, const Leniency& leniency) {
  if (!options.lowercase || !options.strip_accents) {
    inexact(leniency,
            "the tokenizer has {} set to false, but llama.cpp's build 9222 always lower-cases and strips accents; only "
            "later builds, which read tokenizer.ggml.normalizer.lowercase, give the right tokens",
            options.lowercase ? "strip_accents" : "do_lower_case");
  }
  if (!options.splits_chinese)
    inexact(leniency, "the tokenizer lacks tokenize_chinese_chars, but llama.cpp makes each such character a word");
  if (!options.cleans_text)
    inexact(leniency, "the tokenizer lacks clean_text, but llama.cpp always removes control characters");
}

bool is_ascii_letter(char32_t c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_ascii_separator(char c) {
  return static_cast<uint8_t>(c) < 0x80 && !is_digit(c) && !is_ascii_letter(uint8_t(c));
}

// Whether the text has a Latin, Greek, Cyrillic or Armenian letter, which the normalizer may change.
bool has_cased_letter(std::string_view text) {
  while (!text.empty()) {
    const CodePoint point = first_code_point(text);
    const char32_t c = point.value;
    if (is_ascii_letter(c) || (c >= 0xC0 && c < 0x590) || (c >= 0x1E00 && c < 0x2000)) return true;
    text.remove_prefix(point.length);
  }
  return false;
}

// Whether an added token is a word that transformers finds in any case. llama.cpp finds an added token only in its own
// spelling, which is enough for a marker such as "[E1]".
bool is_added_word(const Token& token) {
  return token.type == TokenType::kUserDefined && (token.flags & kNormalized) != 0 && has_cased_letter(token.text) &&
         !is_ascii_separator(token.text.front());
}

// Older versions of llama.cpp's converter put no mark before a token such as "[unused0]".
bool is_bracketed(std::string_view text) { return text.starts_with('[') && text.ends_with(']'); }

// Whether the text starts with two or more "#", and the rest would be taken for the start of a word: it has U+2581 in
// front, or is in brackets. Such a token keeps its spelling, which no word matches, since "#" is punctuation.
bool keeps_continuation_mark(std::string_view text) {
  const size_t end = text.find_first_not_of('#');
  if (end == std::string_view::npos || end < kContinuationMark.size()) return false;
  return text.substr(end).starts_with(kSpaceMark) || is_bracketed(text.substr(end));
}

}  // namespace

VocabularyFile read_wordpieces(const Source& file, const FolderRequest& request) {
  const std::string text = text_file_as_utf8(read_whole(file, request.limits));
  VocabularyFile read;
  read.tokenizer.kind = Kind::kWordPiece;
  std::vector<Token>& tokens = read.tokenizer.tokens;
  size_t count = 0;
  for (size_t start = 0, end = 0, id = 0; start < text.size(); start = end + 1, ++id) {
    end = std::min(text.find('\n', start), text.size());
    std::string_view line = std::string_view(text).substr(start, end - start);
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    if (!is_utf8(line)) fail_in(file, "line {} is not UTF-8: {}; save the file as UTF-8", id + 1, quote(line));
    if (line.find('\r') != std::string_view::npos)
      fail_in(file, "line {} has a carriage return inside it; save the file with line feeds", id + 1);
    if (!line.empty()) count = id + 1;
    if (id < request.size) tokens.push_back({std::string(line), 0, TokenType::kNormal});
  }
  if (count == 0) fail_in(file, "the vocabulary is empty");
  if (count > request.size) refuse_as_too_large(file, count, request);
  if (count < request.size / 2 + request.size / 4) {
    warn(request.on_warning, "{} ends after {} of the model's {}, and may be cut short", kWordPieceFile,
         with_commas(count), count_of(request.size, "token"));
  }
  keep_last_of_repeats(read.tokenizer);
  return read;
}

std::optional<std::string> wordpieces_file(std::span<const Token> tokens) {
  std::string out;
  for (size_t id = 0; id < tokens.size(); ++id) {
    const std::string& text = tokens[id].text;
    if (text.find_first_of("\r\n") != std::string::npos) return std::nullopt;
    out += text.empty() ? placeholder_token(id) : text;
    out += '\n';
  }
  return out;
}

void settle_wordpiece(Tokenizer& tokenizer, const Config* class_settings, const Leniency& leniency) {
  BertOptions options = bert_options_in_json(tokenizer.pipeline, leniency);
  if (class_settings != nullptr) {
    options = bert_options_in_settings(*class_settings);
    for (const Json& stage : bert_stages(options).items) tokenizer.pipeline.set(stage.key, stage);
  }
  if (steps_of(tokenizer.pipeline.find("pre_tokenizer")).empty())
    inexact(leniency, "{} has no pre_tokenizer, but llama.cpp always splits text as BERT does", kJsonFile);
  check_bert_options(options, leniency);
  tokenizer.lowercase = options.lowercase;
  tokenizer.strip_accents = options.strip_accents;

  std::vector<std::string> words;
  for (const Token& token : tokenizer.tokens) {
    if (options.lowercase && is_added_word(token)) words.push_back(token.text);
  }
  if (!words.empty()) {
    inexact(leniency,
            "llama.cpp ignores the normalized flag of these added tokens, so it will not find them in every case and "
            "inside other words: {}",
            quote_some(words));
  }
}

void guess_normalizer(Tokenizer& tokenizer) {
  // A vocabulary that was trained on normalized text has next to none of these letters.
  constexpr std::string_view kAccented[] = {"á", "ä", "ã", "ç", "é", "è", "ê", "í", "ñ", "ó", "ö", "ü"};
  size_t capitalized = 0;
  size_t accented = 0;
  for (const Token& token : tokenizer.tokens) {
    const std::string& text = token.text;
    if (token.type != TokenType::kNormal || text.starts_with('[') || text.starts_with('<')) continue;
    const auto is_in_text = [&](std::string_view letter) { return text.find(letter) != std::string::npos; };
    if (text != lower_case(text)) ++capitalized;
    if (std::ranges::any_of(kAccented, is_in_text)) ++accented;
  }
  const size_t few = tokenizer.tokens.size() / 100;
  tokenizer.lowercase = capitalized <= few;
  tokenizer.strip_accents = tokenizer.lowercase && accented <= few;
}

Json wordpiece_stages(const Tokenizer& tokenizer) {
  return bert_stages({tokenizer.lowercase, tokenizer.strip_accents, true, true});
}

void mark_word_start(Token& token) {
  std::string& text = token.text;
  if (is_added(token.type)) {
    // As an ordinary piece, a plain word is found in any case, though only at the start of a word.
    if (is_added_word(token) && text == lower_case(text) && std::ranges::none_of(text, is_ascii_separator))
      text.insert(0, kSpaceMark);
  } else if (!text.starts_with(kContinuationMark) || text == kContinuationMark) {
    text.insert(0, kSpaceMark);
  } else if (!keeps_continuation_mark(text)) {
    text.erase(0, kContinuationMark.size());
  }
}

void mark_continuation(Token& token) {
  std::string& text = token.text;
  // llama.cpp's converter turns "##" followed by U+2581 into the mark alone.
  const bool starts_word = text.starts_with(kSpaceMark) && text != kSpaceMark;
  if (starts_word && (token.type == TokenType::kUserDefined || !is_added(token.type))) {
    text.erase(0, kSpaceMark.size());
    if (token.type == TokenType::kUserDefined) token.flags |= kNormalized;
  } else if (!is_added(token.type) && !keeps_continuation_mark(text) && !is_bracketed(text)) {
    text.insert(0, kContinuationMark);
  }
}

}  // namespace ferry::tokenizers
