// The patterns are those of the models' own tokenizer.json files, and the names those of llama.cpp's llama-vocab.cpp.
#include "tokenizers/pre_tokenizers.h"

#include <algorithm>

#include "base/fail.h"
#include "base/names.h"
#include "tokenizers/pipeline.h"

namespace ferry::tokenizers {
namespace {

constexpr const char* kGpt2 = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr const char* kDigit = R"(\p{N})";
constexpr const char* kThreeDigits = R"(\p{N}{1,3})";
constexpr const char* kEndings = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
constexpr const char* kSpaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view kByteDecoder =
    R"({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true, "use_regex": true})";

// DeepSeek's patterns list their characters. The escapes keep an editor from normalizing them.
constexpr const char* kDeepSeekLetters =
    "\\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF\u0370-\u0373"
    "\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-\u03F5\u03F7-\u0481\u048A-\u052F"
    "\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77"
    "\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D"
    "\u1F80-\u1FB4\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4"
    "\u1FF6-\u1FFC\u2102\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D\u212F-\u2134\u2139"
    "\u213C-\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D"
    "\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06\uFB13-\uFB17\uFF21-\uFF3A"
    "\uFF41-\uFF5A\U00010400-\U0001044F\U000104B0-\U000104D3\U000104D8-\U000104FB\U00010C80-\U00010CB2"
    "\U00010CC0-\U00010CF2\U000118A0-\U000118DF\U0001E900-\U0001E943]+";
constexpr const char* kDeepSeekPunctuation = "\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+";
constexpr const char* kDeepSeekCjk = "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+";
constexpr const char* kDeepSeek3Cjk = "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+";
constexpr const char* kDeepSeek3Words =
    R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|)";
// This differs from Qwen2's pattern in that line breaks do not join the punctuation before them.
constexpr const char* kSeedWords = R"([^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}\r\n]+)";

// `marks` is added to the letters.
std::string by_letters(std::string_view digits, std::string_view marks = "") {
  const std::string letter = marks.empty() ? R"(\p{L})" : fmt::format(R"([\p{{L}}{}])", marks);
  return fmt::format(R"({}|[^\r\n\p{{L}}\p{{N}}]?{}+|{}| ?[^\s\p{{L}}{}\p{{N}}]+[\r\n]*|{})", kEndings, letter, digits,
                     marks, kSpaces);
}

// `limit` narrows both classes of letters, and `tail` lists what may follow punctuation in the same word.
std::string by_case(std::string_view ending, std::string_view digits, std::string_view limit = "",
                    std::string_view tail = R"(\r\n/)") {
  return fmt::format("{0}[{1}{2}]*[{3}{2}]+{4}|{0}[{1}{2}]+[{3}{2}]*{4}|{5}|{6}[{7}]*|{8}", R"([^\r\n\p{L}\p{N}]?)",
                     R"(\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M})", limit, R"(\p{Ll}\p{Lm}\p{Lo}\p{M})", ending, digits,
                     R"( ?[^\s\p{L}\p{N}]+)", tail, kSpaces);
}

// Of the rows that have the same patterns, recognition takes the first.
std::vector<PreTokenizer> make_pre_tokenizers() {
  const std::string ending = std::string(kEndings) + '?';
  const std::string llama3 = by_letters(kThreeDigits);
  const std::string o200k = by_case(ending, kThreeDigits);
  const std::string kimi = R"([\p{Han}]+|)" + by_case(ending, kThreeDigits, R"(&&[^\p{Han}])", R"(\r\n)");
  return {
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "lfm2"},
       .patterns = {llama3},
       .ignore_merges = true,
       .add_bos_token = true},
      {.names = {"qwen2", "deepseek-r1-qwen", "megrez"}, .patterns = {by_letters(kDigit)}, .uses_nfc = true},
      {.names = {"qwen35"}, .patterns = {by_letters(kDigit, R"(\p{M})")}, .uses_nfc = true},
      {.names = {"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone"}, .patterns = {kDigit, kGpt2}},
      {.names = {"gpt-2", "phi-2", "mpt", "roberta-bpe", "jina-v2-code"}, .patterns = {kGpt2}},
      {.names = {"olmo", "modern-bert"}, .patterns = {kGpt2}, .uses_nfc = true},
      // llama.cpp runs "pixtral" with Llama 3's pattern, but the models that get this name have Tekken's.
      {.names = {"tekken", "pixtral"}, .patterns = {by_case("", kDigit)}, .ignore_merges = true, .add_bos_token = true},
      {.names = {"gpt-4o", "llama4"}, .patterns = {o200k}},
      {.names = {"minimax-m2"}, .patterns = {o200k}, .uses_nfc = true},
      {.names = {"dbrx", "smaug-bpe"}, .patterns = {llama3}},
      {.names = {"glm4", "chatglm-bpe"}, .patterns = {llama3}, .models_ignore_merges = true},
      {.names = {"kimi-k2"}, .patterns = {kimi}, .models_ignore_merges = true},
      {.names = {"seed-coder"}, .patterns = {fmt::format("{}|{}|{}", kEndings, kSeedWords, kSpaces)}, .uses_nfc = true},
      {.names = {"deepseek-v3"}, .patterns = {kThreeDigits, kDeepSeek3Cjk, std::string(kDeepSeek3Words) + kSpaces}},
      {.names = {"deepseek-llm"},
       .patterns = {R"([\r\n])", kDeepSeekLetters, kDeepSeekPunctuation, R"(\s+$)", kDeepSeekCjk, kDigit}},
      {.names = {"deepseek-coder"}, .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeekCjk, kDigit}},
  };
}

const std::vector<PreTokenizer>& pre_tokenizers() {
  static const std::vector<PreTokenizer> table = make_pre_tokenizers();
  return table;
}

const PreTokenizer* with_patterns(const std::vector<std::string>& patterns, bool uses_nfc) {
  const PreTokenizer* found = nullptr;
  for (const PreTokenizer& row : pre_tokenizers()) {
    if (row.patterns == patterns && (found == nullptr || (uses_nfc && row.uses_nfc))) found = &row;
  }
  return found;
}

std::string in_usual_spelling(std::string pattern) {
  constexpr std::pair<std::string_view, std::string_view> kSame[] = {
      {"\r", R"(\r)"},
      {"\n", R"(\n)"},
      {R"(\p{N}{1}|)", R"(\p{N}|)"},
      {"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])", kEndings},
      // tiktoken's faster spelling of the same patterns.
      {"'(?i:[sdmt]|ll|ve|re)", kEndings},
      {R"([^\r\n\p{L}\p{N}]?+\p{L}+|)", R"([^\r\n\p{L}\p{N}]?\p{L}+|)"},
      {R"([^\s\p{L}\p{N}]++[\r\n]*|)", R"([^\s\p{L}\p{N}]+[\r\n]*|)"},
      {R"(|\s*[\r\n]|)", R"(|\s*[\r\n]+|)"},
  };
  for (const auto& [other, usual] : kSame) pattern = replace_all(pattern, other, usual);
  return pattern;
}

// Returns the regular expression at which a step splits text, or nothing if the step does anything else.
std::optional<std::string> pattern_of(const Json* step) {
  if (type_of(step) == "digits" && flag_of(step->find("individual_digits")) == true) return kDigit;
  const Json* pattern = type_of(step) == "split" ? step->find("pattern") : nullptr;
  const Json* regex = pattern == nullptr ? nullptr : pattern->find("Regex");
  if (regex == nullptr) return std::nullopt;
  // A split that is inverted and has the behavior "removed" drops the text between the matches. If the pattern matches
  // all text, nothing is dropped, and the split acts like an "isolated" one.
  const std::string behavior = text_of(step->find("behavior"));
  const bool drops_nothing = flag_of(step->find("invert")) == true && regex->text.ends_with(R"(|\s+)");
  if (!behavior.empty() && behavior != "isolated" && !(behavior == "removed" && drops_nothing)) return std::nullopt;
  return in_usual_spelling(regex->text);
}

}  // namespace

const PreTokenizer* find_pre_tokenizer(std::string_view name) {
  for (const PreTokenizer& pre_tokenizer : pre_tokenizers()) {
    if (std::ranges::count(pre_tokenizer.names, name) != 0) return &pre_tokenizer;
  }
  return nullptr;
}

const PreTokenizer* recognize_pre_tokenizer(const Json* pre_tokenizer, bool uses_nfc) {
  const std::vector<const Json*> steps = steps_of(pre_tokenizer);
  if (steps.empty() || type_of(steps.back()) != "bytelevel") return nullptr;
  std::vector<std::string> patterns;
  for (size_t i = 0; i + 1 < steps.size(); ++i) patterns.push_back(pattern_of(steps[i]).value_or("?"));
  if (flag_of(steps.back()->find("use_regex")).value_or(true)) patterns.emplace_back(kGpt2);
  return with_patterns(patterns, uses_nfc);
}

const PreTokenizer* recognize_pattern(std::string pattern) {
  return with_patterns({in_usual_spelling(std::move(pattern))}, false);
}

const PreTokenizer* with_opposite_ignore_merges(const PreTokenizer& pre_tokenizer) {
  for (const PreTokenizer& other : pre_tokenizers()) {
    if (other.patterns == pre_tokenizer.patterns && other.ignore_merges != pre_tokenizer.ignore_merges) return &other;
  }
  return nullptr;
}

Json pre_tokenizer_json(const PreTokenizer& pre_tokenizer) {
  Json steps = json_array();
  for (const std::string& pattern : pre_tokenizer.patterns) {
    if (pattern == kDigit) {
      steps.items.push_back(json_object({{"type", json_text("Digits")}, {"individual_digits", json_flag(true)}}));
    } else if (pattern != kGpt2) {
      steps.items.push_back(json_object({{"type", json_text("Split")},
                                         {"pattern", json_object({{"Regex", json_text(pattern)}})},
                                         {"behavior", json_text("Isolated")},
                                         {"invert", json_flag(false)}}));
    }
  }
  steps.items.push_back(json_object({{"type", json_text("ByteLevel")},
                                     {"add_prefix_space", json_flag(false)},
                                     {"trim_offsets", json_flag(true)},
                                     {"use_regex", json_flag(pre_tokenizer.patterns.back() == kGpt2)}}));
  return json_object({{"type", json_text("Sequence")}, {"pretokenizers", steps}});
}

Json byte_level_stages(const PreTokenizer& pre_tokenizer, bool ignore_merges) {
  return json_object({{"normalizer", pre_tokenizer.uses_nfc ? json_object({{"type", json_text("NFC")}}) : Json()},
                      {"pre_tokenizer", pre_tokenizer_json(pre_tokenizer)},
                      {"decoder", parse_json(kByteDecoder, kJsonFile, {})},
                      {kIgnoreMergesKey, json_flag(ignore_merges)}});
}

std::string_view pre_tokenizer_of_class(std::string_view class_name) {
  if (class_name.starts_with("Qwen3_5")) return "qwen35";
  if (class_name.starts_with("Qwen2")) return "qwen2";
  return class_name.starts_with("GPT2") || class_name.starts_with("RobertaTokenizer") ? "gpt-2" : "";
}

std::string pre_tokenizer_names() {
  std::string names;
  for (const PreTokenizer& pre_tokenizer : pre_tokenizers())
    names += fmt::format("{}{}", names.empty() ? "" : ", ", pre_tokenizer.names[0]);
  return names;
}

void refuse_pre_tokenizer(const Source& file, std::string_view what) {
  fail_in<UnsupportedError>(
      file,
      "{} is none that tensorferry knows ({}), and a wrong one would spoil the model's output; if "
      "llama.cpp has it, give its name with --metadata {}=NAME",
      what, pre_tokenizer_names(), kPreTokenizerKey);
}

std::vector<const Json*> steps_of(const Json* stage) {
  if (stage == nullptr || stage->kind == Json::Kind::kNull) return {};
  if (type_of(stage) != "sequence") return {stage};
  std::vector<const Json*> steps;
  for (const Json& member : stage->items) {
    for (const Json& inner : member.items) std::ranges::copy(steps_of(&inner), std::back_inserter(steps));
  }
  return steps;
}

std::string pattern_in(const Json* step, std::string_view kind) {
  const Json* pattern = step->find("pattern");
  return pattern != nullptr && pattern->find(kind) != nullptr ? pattern->find(kind)->text : "";
}

bool marks_spaces(const Json* step) {
  const bool replaces =
      type_of(step) == "replace" && pattern_in(step, "String") == " " && text_of(step->find("content")) == kSpaceMark;
  return replaces || (type_of(step) == "metaspace" && text_of(step->find("replacement")) == kSpaceMark);
}

bool add_space_prefix(const Json* step) {
  if (type_of(step) == "prepend") return text_of(step->find("prepend")) == kSpaceMark;
  return type_of(step) == "metaspace" && text_of(step->find("prepend_scheme")) != "never" &&
         flag_of(step->find("add_prefix_space")) != false;
}

void report_left_out_steps(const std::vector<std::string>& types, const Leniency& leniency) {
  if (types.empty()) return;
  inexact(leniency, "the output cannot hold these steps of {}, so some text will get other tokens: {}", kJsonFile,
          quote_some(types));
}

}  // namespace ferry::tokenizers
