#include "tokenizers/unigram.h"

#include <algorithm>

#include "base/fail.h"
#include "codecs/base64.h"
#include "tokenizers/pipeline.h"
#include "tokenizers/pre_tokenizers.h"

namespace ferry::tokenizers {
namespace {

constexpr std::string_view kCharacterMapMember = "precompiled_charsmap";
constexpr std::string_view kRunOfSpaces = " {2,}";
constexpr std::string_view kOuterSpaces = R"(\A +| +\z)";

// Calls `visit` for each Precompiled step of a normalizer.
template <class Visit>
void for_each_precompiled(Json& stage, const Visit& visit) {
  if (type_of(&stage) == "precompiled") return visit(stage);
  for (Json& inner : stage.items) for_each_precompiled(inner, visit);
}

// What the steps of tokenizer.json do to whitespace.
struct Spacing {
  bool marks = false;              // Spaces become U+2581.
  bool adds_prefix = false;        // The text gets a space in front.
  bool prefixes_each = false;      // Each word gets one, if the text is already split.
  bool squeezes = false;           // A run of spaces becomes one.
  bool strips = false;             // Spaces at an end of the text are dropped.
  bool splits_words = false;       // No token spans two words.
  bool splits_whitespace = false;  // Tabs and line breaks count as spaces.
};

// Adds a step's effect to `spacing`. Returns false for a step that SentencePiece's settings cannot express.
bool take_spacing_step(const Json* step, Spacing& spacing) {
  const std::string type = type_of(step);
  const Json* content = type == "replace" ? step->find("content") : nullptr;
  const auto replaces = [&](std::string_view regex, std::string_view by) {
    return content != nullptr && content->text == by && pattern_in(step, "Regex") == regex;
  };
  const auto note = [](bool& effect, bool holds) {
    effect = effect || holds;
    return holds;
  };
  note(spacing.splits_words, type == "metaspace" && flag_of(step->find("split")) != false);
  note(spacing.prefixes_each, type == "metaspace" && text_of(step->find("prepend_scheme")) != "first");
  const bool adds_prefix = note(spacing.adds_prefix, add_space_prefix(step));
  return note(spacing.marks, marks_spaces(step)) || (adds_prefix && type == "prepend") ||
         note(spacing.squeezes, replaces(kRunOfSpaces, " ") || replaces(kRunOfSpaces, kSpaceMark)) ||
         note(spacing.strips, type == "strip" || replaces(kOuterSpaces, "")) ||
         note(spacing.splits_whitespace, type == "whitespacesplit") || type == "precompiled" || replaces("\\A▁", "▁▁");
}

Spacing spacing_of(const Tokenizer& tokenizer, bool class_splits, const Leniency& leniency) {
  Spacing spacing;
  std::vector<std::string> left_out;
  for (const std::string_view stage : {"normalizer", "pre_tokenizer"}) {
    for (const Json* step : steps_of(tokenizer.pipeline.find(stage))) {
      if (!take_spacing_step(step, spacing)) left_out.push_back(type_of(step));
    }
  }
  if (class_splits) spacing = {.marks = true, .adds_prefix = true, .prefixes_each = true, .splits_whitespace = true};
  if (spacing.splits_whitespace) spacing.squeezes = spacing.splits_words = true;
  if (spacing.splits_whitespace && !spacing.prefixes_each) left_out.emplace_back("whitespacesplit");
  if (spacing.strips && !spacing.squeezes) left_out.emplace_back("strip");
  report_left_out_steps(left_out, leniency);
  if (!spacing.marks) inexact(leniency, "{} has no Metaspace step, but llama.cpp always marks spaces", kJsonFile);
  return spacing;
}

// Whether llama.cpp could produce this token from the end of one word and the start of the next.
bool spans_words(const Token& token, const Tokenizer& tokenizer) {
  if (token.type != TokenType::kNormal || token.text.find(kSpaceMark, 1) == std::string::npos) return false;
  return !tokenizer.remove_extra_whitespaces || token.text.find("▁▁") == std::string::npos;
}

Json replace_step(std::string_view kind, std::string_view pattern, std::string_view content) {
  return json_object({{"type", json_text("Replace")},
                      {"pattern", json_object({{kind, json_text(pattern)}})},
                      {"content", json_text(content)}});
}

Json sequence_step(std::string_view member, std::vector<Json> steps) {
  return json_object({{"type", json_text("Sequence")}, {member, json_array(std::move(steps))}});
}

// Returns the stages of T5's and XLM-RoBERTa's tokenizer.json if they do what the settings say. Otherwise it spells
// out SentencePiece's own steps.
Json stages_from_spacing(const Tokenizer& tokenizer) {
  const Json metaspace = json_object({{"type", json_text("Metaspace")},
                                      {"replacement", json_text(kSpaceMark)},
                                      {"prepend_scheme", json_text(tokenizer.add_space_prefix ? "always" : "never")},
                                      {"split", json_flag(true)}});
  const Json precompiled = json_object({{"type", json_text("Precompiled")}});
  Json stages = json_object({{"normalizer", precompiled},
                             {"pre_tokenizer", Json()},
                             {"decoder", metaspace},
                             {kIgnoreMergesKey, json_flag(false)}});
  if (std::ranges::count(tokenizer.tokens, TokenType::kByte, &Token::type) != 0) {
    const auto step = [](std::string_view type) { return json_object({{"type", json_text(type)}}); };
    stages.set("decoder", sequence_step("decoders", {metaspace, step("ByteFallback"), step("Fuse")}));
  }
  const auto spans = [&](const Token& token) { return spans_words(token, tokenizer); };
  if (tokenizer.remove_extra_whitespaces && tokenizer.add_space_prefix &&
      maps_newline_to_space(tokenizer.character_map) && std::ranges::none_of(tokenizer.tokens, spans)) {
    const Json split = json_object({{"type", json_text("WhitespaceSplit")}});
    stages.set("pre_tokenizer", sequence_step("pretokenizers", {split, metaspace}));
    return stages;
  }
  std::vector<Json> steps;
  if (!tokenizer.character_map.empty()) steps.push_back(precompiled);
  if (tokenizer.remove_extra_whitespaces) {
    steps.push_back(replace_step("Regex", kOuterSpaces, ""));
    steps.push_back(replace_step("Regex", kRunOfSpaces, " "));
  }
  if (tokenizer.add_space_prefix)
    steps.push_back(json_object({{"type", json_text("Prepend")}, {"prepend", json_text(kSpaceMark)}}));
  steps.push_back(replace_step("String", " ", kSpaceMark));
  stages.set("normalizer", sequence_step("normalizers", std::move(steps)));
  return stages;
}

}  // namespace

void take_character_map(Tokenizer& tokenizer, const Source& file) {
  Json normalizer = *tokenizer.pipeline.find("normalizer");
  for_each_precompiled(normalizer, [&](Json& step) {
    if (!tokenizer.character_map.empty()) fail_in<UnsupportedError>(file, "its normalizer has two Precompiled steps");
    std::optional<std::string> map = from_base64(Config(step, file.name()).text(kCharacterMapMember));
    if (!map || !is_valid_character_map(*map))
      fail_in(file, "its {} is damaged; download or copy the file again", kCharacterMapMember);
    tokenizer.character_map = std::move(*map);
    step.set(kCharacterMapMember, Json());
  });
  tokenizer.pipeline.set("normalizer", std::move(normalizer));
}

void settle_unigram(Tokenizer& tokenizer, bool class_splits, const Leniency& leniency) {
  if (class_splits || tokenizer.pipeline.find(kIgnoreMergesKey) != nullptr) {
    const Spacing spacing = spacing_of(tokenizer, class_splits, leniency);
    tokenizer.add_space_prefix = spacing.adds_prefix;
    tokenizer.remove_extra_whitespaces = spacing.squeezes;
    // llama.cpp splits only at spaces. SentencePiece's usual map already turns the other whitespace into them.
    if (spacing.splits_whitespace && !maps_newline_to_space(tokenizer.character_map))
      tokenizer.character_map = with_whitespace_as_spaces(tokenizer.character_map);
    // llama.cpp does not split text into words, but a score this low keeps it from ever choosing the token.
    for (Token& token : tokenizer.tokens) {
      if (spacing.splits_words && spans_words(token, tokenizer))
        token = {std::move(token.text), kNeverMerged, TokenType::kUnused};
    }
  }
  if (tokenizer.remove_extra_whitespaces && !tokenizer.add_space_prefix)
    inexact(leniency, "the tokenizer lacks add_prefix_space, but llama.cpp adds that space if it removes extra spaces");
}

Json unigram_stages(const Tokenizer& tokenizer) {
  Json stages =
      tokenizer.pipeline.find(kIgnoreMergesKey) != nullptr ? tokenizer.pipeline : stages_from_spacing(tokenizer);
  Json normalizer = stages.find("normalizer") != nullptr ? *stages.find("normalizer") : Json();
  std::string map = to_base64(tokenizer.character_map);  // Only the first step gets it.
  for_each_precompiled(normalizer, [&](Json& step) {
    if (map.empty()) {
      step.items = sequence_step("normalizers", {}).items;
    } else {
      step.set(kCharacterMapMember, json_text(map));
    }
    map.clear();
  });
  stages.set("normalizer", std::move(normalizer));
  return stages;
}

}  // namespace ferry::tokenizers
