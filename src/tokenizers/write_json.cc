// Writes tokenizer.json. The vocabulary and the merges are appended as text, so that they never become a JSON tree.
#include <algorithm>

#include "base/fail.h"
#include "tokenizers/merges.h"
#include "tokenizers/pipeline.h"
#include "tokenizers/pre_tokenizers.h"
#include "tokenizers/sentencepiece.h"
#include "tokenizers/tokenizer_json.h"
#include "tokenizers/unigram.h"
#include "tokenizers/wordpiece.h"

namespace ferry::tokenizers {
namespace {

// The stages of Llama's tokenizer.json. Gemma's adds no leading space, so it omits the Prepend and Strip steps.
constexpr std::string_view kSentencePieceStages = R"({
  "normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "pre_tokenizer": null,
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "ignore_merges": false
})";
constexpr std::string_view kSpaceOnlyAtStart =
    R"({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false})";

Json sentencepiece_stages(const Tokenizer& tokenizer) {
  Json stages =
      parse_json(kSentencePieceStages, kJsonFile, {}, [&](std::span<const Json> /*around*/, const Json& step) {
        return !tokenizer.add_space_prefix && (type_of(&step) == "prepend" || type_of(&step) == "strip");
      });
  Json settings = json_object();
  restore_settings(tokenizer, settings);
  if (tokenizer.add_space_prefix && flag_of(settings.find("legacy")) == false) {
    stages.set("normalizer", Json());
    stages.set("pre_tokenizer", parse_json(kSpaceOnlyAtStart, kJsonFile, {}));
  }
  return stages;
}

// Returns the stages that match llama.cpp's behaviour, for a GGUF that does not store the original ones.
Json default_stages(const Tokenizer& tokenizer) {
  if (tokenizer.kind == Kind::kWordPiece) return wordpiece_stages(tokenizer);
  if (tokenizer.has_pieces()) return sentencepiece_stages(tokenizer);
  const PreTokenizer* pre_tokenizer = find_pre_tokenizer(tokenizer.pre_tokenizer);
  if (pre_tokenizer == nullptr) {
    fail<UnsupportedError>(
        "the model's pre-tokenizer, {}, is none that tensorferry knows ({}); if one of those is the same, name it with "
        "--metadata {}=NAME, or leave the tokenizer out with --metadata {}=none",
        quote(tokenizer.pre_tokenizer), pre_tokenizer_names(), kPreTokenizerKey, kModelKey);
  }
  return byte_level_stages(*pre_tokenizer, pre_tokenizer->ignore_merges || pre_tokenizer->models_ignore_merges);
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

// Returns the members of "model" other than the vocabulary and the merges.
Json model_settings(const Tokenizer& tokenizer, const Json& stages) {
  const std::optional<uint32_t> id = tokenizer.ids[kUnk];
  const Json unknown = id && tokenizer.kind != Kind::kByteLevel ? json_text(tokenizer.tokens[*id].text) : Json();
  if (tokenizer.kind == Kind::kWordPiece) {
    return json_object({{"type", json_text("WordPiece")},
                        {"unk_token", unknown},
                        {"continuing_subword_prefix", json_text(kContinuationMark)},
                        {kLongestWordKey, json_integer(integer_of(stages.find(kLongestWordKey)).value_or(100))}});
  }
  if (tokenizer.kind == Kind::kUnigram) {
    const bool has_bytes = std::ranges::count(tokenizer.tokens, TokenType::kByte, &Token::type) == 256;
    return json_object({{"type", json_text("Unigram")},
                        {"unk_id", id ? json_integer(*id) : Json()},
                        {kByteFallbackKey, json_flag(flag_of(stages.find(kByteFallbackKey)).value_or(has_bytes))}});
  }
  return json_object({{"type", json_text("BPE")},
                      {"unk_token", unknown},
                      {"fuse_unk", json_flag(tokenizer.has_pieces())},
                      {kByteFallbackKey, json_flag(tokenizer.has_pieces())},
                      {kIgnoreMergesKey, json_flag(flag_of(stages.find(kIgnoreMergesKey)) == true)}});
}

void add_scored_vocabulary(std::span<const Token> vocabulary, std::string& out) {
  // The tokenizers library derives the unknown token's score from the lowest one, which a filler must not lower.
  float lowest = 0;
  for (const Token& token : vocabulary)
    lowest = token.type == TokenType::kNormal ? std::min(lowest, token.score) : lowest;
  out += "    \"vocab\": [";
  for (size_t id = 0; id < vocabulary.size(); ++id) {
    const Token& token = vocabulary[id];
    const double score = token.text.empty() ? lowest : std::max(token.score, lowest);
    add_line(out, fmt::format("[{}, {}]", json_string(token.text.empty() ? placeholder_token(id) : token.text), score));
  }
  out += "\n    ]";
}

void add_vocabulary(std::span<const Token> vocabulary, std::string& out) {
  out += "    \"vocab\": {";
  for (size_t id = 0; id < vocabulary.size(); ++id) {
    const std::string& text = vocabulary[id].text;
    add_line(out, fmt::format("{}: {}", json_string(text.empty() ? placeholder_token(id) : text), id));
  }
  out += "\n    }";
}

Json stages_of(const Tokenizer& tokenizer) {
  if (tokenizer.kind == Kind::kUnigram) return unigram_stages(tokenizer);
  return tokenizer.pipeline.find(kIgnoreMergesKey) != nullptr ? tokenizer.pipeline : default_stages(tokenizer);
}

}  // namespace

// The tokenizers library numbers the added tokens itself, from the end of "vocab". So "vocab" must extend past every
// unused id, and past every token that the model refers to.
size_t vocabulary_size(const Tokenizer& tokenizer) {
  const std::span<const Token> tokens = tokenizer.tokens;
  size_t end = tokens.size();
  while (end > 0 && tokens[end - 1].text.empty()) --end;
  size_t size = end;
  while (size > 0 && is_added(tokens[size - 1].type)) --size;
  // T5's sentinels and XLM-RoBERTa's mask are at the end of "vocab". Of the added tokens, only those have a score.
  while (tokenizer.kind == Kind::kUnigram && size < end && tokens[size].score == 0) ++size;
  const bool has_unknown = tokenizer.kind != Kind::kByteLevel && tokenizer.ids[kUnk] >= size;
  return has_unknown || merges_use(tokenizer, tokens.subspan(size)) ? end : size;
}

Json entry_of(const Token& token) {
  Json entry = json_object({{"content", json_text(token.text)}});
  for (const auto& [name, flag] : kFlagNames) entry.set(name, json_flag((token.flags & flag) != 0));
  entry.set("special", json_flag(token.type != TokenType::kUserDefined && (token.flags & kNotSpecial) == 0));
  return entry;
}

std::string json_file(const Tokenizer& tokenizer) {
  const Json stages = stages_of(tokenizer);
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
  const Json* kept = tokenizer.pipeline.find(kPostProcessor);
  out += fmt::format("  \"{}\": {},\n  \"model\": {{\n", kPostProcessor,
                     (kept != nullptr ? *kept : post_processor_of(tokenizer)).dump_indented(1));

  for (const Json& member : model_settings(tokenizer, stages).items)
    out += fmt::format("    \"{}\": {},\n", member.key, member.dump());
  const std::span<const Token> vocabulary = std::span(tokenizer.tokens).first(vocabulary_size(tokenizer));
  tokenizer.kind == Kind::kUnigram ? add_scored_vocabulary(vocabulary, out) : add_vocabulary(vocabulary, out);
  if (tokenizer.is_bpe()) {
    out += ",\n    \"merges\": [";
    add_merges(tokenizer, vocabulary, out);
    out += "\n    ]";
  }
  out += "\n  }\n}\n";
  return out;
}

}  // namespace ferry::tokenizers
