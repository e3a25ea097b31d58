// The patterns are those of the models' own tokenizer.json files, and the names those of llama.cpp's llama-vocab.cpp.
#include "tokenizers/pre_tokenizers.h"

#include <algorithm>

#include "base/fail.h"
#include "base/names.h"

namespace ferry::tokenizers {
namespace {

constexpr const char* kGpt2 = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr const char* kDigit = R"(\p{N})";
constexpr const char* kThreeDigits = R"(\p{N}{1,3})";
constexpr const char* kEndings = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
constexpr const char* kSpaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

std::string by_letters(std::string_view digits) {
  return fmt::format(R"({}|{}|{}|{}|{})", kEndings, R"([^\r\n\p{L}\p{N}]?\p{L}+)", digits,
                     R"( ?[^\s\p{L}\p{N}]+[\r\n]*)", kSpaces);
}

std::string by_case(std::string_view ending, std::string_view digits) {
  return fmt::format("{0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}|{5}|{6}", R"([^\r\n\p{L}\p{N}]?)",
                     R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])", ending, digits,
                     R"( ?[^\s\p{L}\p{N}]+[\r\n/]*)", kSpaces);
}

const std::vector<PreTokenizer>& pre_tokenizers() {
  static const std::vector<PreTokenizer> table = {
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3"},
       .patterns = {by_letters(kThreeDigits)},
       .ignore_merges = true,
       .add_bos_token = true},
      {.names = {"qwen2", "deepseek-r1-qwen", "megrez"}, .patterns = {by_letters(kDigit)}, .uses_nfc = true},
      {.names = {"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone"}, .patterns = {kDigit, kGpt2}},
      {.names = {"gpt-2", "phi-2", "mpt", "olmo"}, .patterns = {kGpt2}},
      {.names = {"tekken", "pixtral"}, .patterns = {by_case("", kDigit)}, .ignore_merges = true, .add_bos_token = true},
      {.names = {"gpt-4o"}, .patterns = {by_case(std::string(kEndings) + '?', kThreeDigits)}},
      {.names = {"dbrx", "smaug-bpe"}, .patterns = {by_letters(kThreeDigits)}},
  };
  return table;
}

std::string in_usual_spelling(std::string pattern) {
  constexpr std::pair<std::string_view, std::string_view> kSame[] = {
      {"\r", R"(\r)"},
      {"\n", R"(\n)"},
      {R"(\p{N}{1}|)", R"(\p{N}|)"},
      {"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])", kEndings},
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

const PreTokenizer* recognize_pre_tokenizer(const Json* pre_tokenizer) {
  const std::vector<const Json*> steps = steps_of(pre_tokenizer);
  if (steps.empty() || type_of(steps.back()) != "bytelevel" || flag_of(steps.back()->find("add_prefix_space")) == true)
    return nullptr;
  std::vector<std::string> patterns;
  for (size_t i = 0; i + 1 < steps.size(); ++i) patterns.push_back(pattern_of(steps[i]).value_or("?"));
  if (flag_of(steps.back()->find("use_regex")).value_or(true)) patterns.emplace_back(kGpt2);
  const auto found = std::ranges::find(pre_tokenizers(), patterns, &PreTokenizer::patterns);
  return found == pre_tokenizers().end() ? nullptr : &*found;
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

std::string_view pre_tokenizer_of_class(std::string_view class_name) {
  return class_name.starts_with("Qwen2") ? "qwen2" : class_name.starts_with("GPT2") ? "gpt-2" : "";
}

std::string pre_tokenizer_names() {
  std::string names;
  for (const PreTokenizer& pre_tokenizer : pre_tokenizers())
    names += fmt::format("{}{}", names.empty() ? "" : ", ", pre_tokenizer.names[0]);
  return names;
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

}  // namespace ferry::tokenizers
