#include <algorithm>
#include <cmath>
#include <tuple>
#include <unordered_set>

#include "base/fail.h"
#include "tokenizers/sentencepiece.h"
#include "tokenizers/splitters.h"
#include "tokenizers/token_index.h"
#include "tokenizers/tokenizer_json.h"

namespace ferry::tokenizers {
namespace {

constexpr size_t kLongestMerged = 1024;  // In bytes. Trying every cut of a token costs the square of its length.

// As transformers sets up Gemma's tokenizer. For Llama's, a space goes in front and is stripped again.
constexpr std::string_view kSentencePieceStages = R"({
  "normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "pre_tokenizer": null,
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "ignore_merges": false
})";
constexpr std::string_view kByteDecoder =
    R"({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true, "use_regex": true})";

// What llama.cpp does.
Json usual_stages(const Tokenizer& tokenizer) {
  if (tokenizer.kind == Kind::kSentencePiece) {
    return parse_json(kSentencePieceStages, kJsonFile, {}, [&](std::span<const Json> /*around*/, const Json& step) {
      return !tokenizer.adds_space && (type_of(&step) == "prepend" || type_of(&step) == "strip");
    });
  }
  const Splitter* splitter = find_splitter(tokenizer.splitter);
  if (splitter == nullptr) {
    fail<UnsupportedError>(
        "the model's pre-tokenizer, {}, is none that tensorferry knows ({}); if one of those is the same, name it with "
        "--metadata {}=NAME, or leave the tokenizer out with --metadata {}=none",
        quote(tokenizer.splitter), splitter_names(), kSplitterKey, kModelKey);
  }
  return json_object({{"normalizer", splitter->composes ? json_object({{"type", json_text("NFC")}}) : Json()},
                      {"pre_tokenizer", pre_tokenizer_of(*splitter)},
                      {"decoder", parse_json(kByteDecoder, kJsonFile, {})},
                      {kWholeWordsKey, json_flag(splitter->takes_whole_words)}});
}

Json post_processor_of(const Tokenizer& tokenizer) {
  Json special = json_object();
  Json single = json_array();
  Json pair = json_array();
  for (const int second : {0, 1}) {
    const auto add = [&](std::string_view kind, std::string_view id) {
      pair.items.push_back(
          json_object({{kind, json_object({{"id", json_text(id)}, {"type_id", json_integer(second)}})}}));
    };
    const auto add_token = [&](Role role) {
      const uint32_t id = *tokenizer.ids[role];
      const Json text = json_text(tokenizer.tokens[id].text);
      add("SpecialToken", text.text);
      special.set(text.text,
                  json_object({{"id", text}, {"ids", json_array({json_integer(id)})}, {"tokens", json_array({text})}}));
    };
    if (tokenizer.adds_bos) add_token(kBos);
    add("Sequence", second == 0 ? "A" : "B");
    if (tokenizer.adds_eos) add_token(kEos);
    if (second == 0) single = pair;
  }
  return json_object(
      {{"type", json_text("TemplateProcessing")}, {"single", single}, {"pair", pair}, {"special_tokens", special}});
}

struct Merge {
  float rank;
  std::string_view left;
  std::string_view right;
};

// Every way to join two tokens into a third, the best score first. Among equals, the longer parts come first, as
// transformers has them. A file whose scores are all the same has lost them, and its ids are the best guess.
std::vector<Merge> merges_from_scores(std::span<const Token> tokens) {
  const auto is_mergeable = [](const Token& token) {
    return token.type == TokenType::kNormal || token.type == TokenType::kUserDefined;
  };
  const TokenIndex index(tokens);
  const auto is_part = [&](std::string_view text) {
    const std::optional<uint32_t> id = index.find(text);
    return id && is_mergeable(tokens[*id]);
  };
  std::unordered_set<float> some_scores;
  for (const Token& token : tokens) {
    if (token.type == TokenType::kNormal && some_scores.size() < 2) some_scores.insert(token.score);
  }
  std::vector<Merge> merges;
  for (size_t id = 0; id < tokens.size(); ++id) {
    const std::string_view text = tokens[id].text;
    if (!is_mergeable(tokens[id]) || text.size() > kLongestMerged || tokens[id].score == kNeverMerged) continue;
    const float rank =
        some_scores.size() < 2 || std::isnan(tokens[id].score) ? static_cast<float>(id) : -tokens[id].score;
    for (size_t cut = 0; cut < text.size(); cut += first_code_point(text.substr(cut)).length) {
      if (is_part(text.substr(0, cut)) && is_part(text.substr(cut)))
        merges.push_back({rank, text.substr(0, cut), text.substr(cut)});
    }
  }
  std::ranges::stable_sort(merges, [](const Merge& a, const Merge& b) {
    return std::tuple(a.rank, b.left.size(), b.right.size()) < std::tuple(b.rank, a.left.size(), a.right.size());
  });
  return merges;
}

// Adds an item to a long list that is being written, on a line of its own.
void add_line(std::string& out, std::string_view item) {
  out += out.back() == '[' || out.back() == '{' ? "\n      " : ",\n      ";
  out += item;
}

void add_merges(const Tokenizer& tokenizer, std::span<const Token> vocabulary, std::string& out) {
  for (const std::string& merge : tokenizer.merges) add_line(out, json_string(merge));
  if (tokenizer.kind != Kind::kSentencePiece) return;
  for (const Merge& merge : merges_from_scores(vocabulary))
    add_line(out, fmt::format("[{}, {}]", json_string(merge.left), json_string(merge.right)));
}

// The library numbers added tokens itself, from the end of the vocabulary. So that must reach past every gap.
size_t vocabulary_size(const Tokenizer& tokenizer) {
  size_t size = tokenizer.tokens.size();
  while (size > 0 && tokenizer.tokens[size - 1].text.empty()) --size;
  while (size > 0 && is_added(tokenizer.tokens[size - 1].type)) --size;
  return std::max<size_t>(size,
                          tokenizer.kind == Kind::kSentencePiece && tokenizer.ids[kUnk] ? *tokenizer.ids[kUnk] + 1 : 0);
}

}  // namespace

Json entry_of(const Token& token) {
  return json_object({{"content", json_text(token.text)},
                      {"single_word", json_flag(false)},
                      {"lstrip", json_flag(false)},
                      {"rstrip", json_flag(false)},
                      {"normalized", json_flag(false)},
                      {"special", json_flag(token.type != TokenType::kUserDefined)}});
}

std::string json_file(const Tokenizer& tokenizer) {
  const bool pieces = tokenizer.kind == Kind::kSentencePiece;
  const Json stages = tokenizer.pipeline.find(kWholeWordsKey) != nullptr ? tokenizer.pipeline : usual_stages(tokenizer);
  std::string out = "{\n  \"version\": \"1.0\",\n  \"truncation\": null,\n  \"padding\": null,\n  \"added_tokens\": [";
  for (size_t id = 0; id < tokenizer.tokens.size(); ++id) {
    if (!is_added(tokenizer.tokens[id].type)) continue;
    Json entry = entry_of(tokenizer.tokens[id]);
    entry.set("id", json_integer(static_cast<int64_t>(id)));
    add_line(out, entry.dump());
  }
  out += "\n  ],\n";
  for (const std::string_view stage : kStages) {
    const Json* value = stages.find(stage);
    out += fmt::format("  \"{}\": {},\n", stage, value != nullptr ? value->dump_indented(1) : "null");
  }
  out += fmt::format("  \"post_processor\": {},\n  \"model\": {{\n", post_processor_of(tokenizer).dump_indented(1));

  const Json unknown = pieces && tokenizer.ids[kUnk] ? json_text(tokenizer.tokens[*tokenizer.ids[kUnk]].text) : Json();
  const Json model = json_object({{"type", json_text("BPE")},
                                  {"unk_token", unknown},
                                  {"fuse_unk", json_flag(pieces)},
                                  {"byte_fallback", json_flag(pieces)},
                                  {kWholeWordsKey, json_flag(flag_of(stages.find(kWholeWordsKey)) == true)}});
  for (const Json& member : model.items) out += fmt::format("    \"{}\": {},\n", member.key, member.dump());

  const std::span<const Token> vocabulary = std::span(tokenizer.tokens).first(vocabulary_size(tokenizer));
  out += "    \"vocab\": {";
  for (size_t id = 0; id < vocabulary.size(); ++id) {
    const std::string& text = vocabulary[id].text;
    add_line(out, fmt::format("{}: {}", json_string(text.empty() ? filler_for(id) : text), id));
  }
  out += "\n    },\n    \"merges\": [";
  add_merges(tokenizer, vocabulary, out);
  out += "\n    ]\n  }\n}\n";
  return out;
}

}  // namespace ferry::tokenizers
