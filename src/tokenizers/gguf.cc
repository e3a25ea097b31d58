// Reads and writes a Tokenizer as the GGUF keys that start with "tokenizer.".
#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/fail.h"
#include "base/names.h"
#include "tokenizers/chat_templates.h"
#include "tokenizers/encoder_classes.h"
#include "tokenizers/gemma4.h"
#include "tokenizers/merges.h"
#include "tokenizers/pipeline.h"
#include "tokenizers/pre_tokenizers.h"
#include "tokenizers/ranks.h"
#include "tokenizers/sentencepiece.h"
#include "tokenizers/stops.h"
#include "tokenizers/token_flags.h"
#include "tokenizers/token_index.h"
#include "tokenizers/tokenizer_json.h"
#include "tokenizers/unigram.h"
#include "tokenizers/wordpiece.h"

namespace ferry::tokenizers {
namespace {

constexpr std::string_view kModelNames[] = {"llama", "gpt2", "gemma4", "bert", "t5"};  // Indexed by Kind.
constexpr const char* kPipelineKey = "tokenizer.tensorferry.pipeline";

std::string key_of(std::string_view name) { return fmt::format("tokenizer.ggml.{}", name); }
std::string id_key_of(std::string_view role) { return fmt::format("tokenizer.ggml.{}_token_id", role); }

// Replaces tokens that repeat another token's text with placeholders, since llama.cpp aborts on such a repeat.
void drop_repeats(std::vector<Token>& tokens, const Leniency& leniency) {
  const TokenIndex index(tokens);
  const std::vector<uint32_t>& repeats = index.repeats();
  std::vector<std::string> texts;
  std::vector<std::string> placeholders;
  for (const size_t id : repeats) {
    texts.push_back(tokens[id].text);
    for (placeholders.push_back(placeholder_token(id)); index.find(placeholders.back());) placeholders.back() += '_';
  }
  for (size_t i = 0; i < repeats.size(); ++i) tokens[repeats[i]] = {placeholders[i], kNeverMerged, TokenType::kUnused};
  if (!texts.empty())
    inexact(leniency, "these tokens have several ids, and llama.cpp takes only one for each: {}", quote_some(texts));
}

void write_tokens(Tokenizer& tokenizer, Metadata& metadata, const Leniency& leniency) {
  const bool by_scores = tokenizer.kind == Kind::kSentencePiece;
  for (size_t id = 0; id < tokenizer.tokens.size(); ++id) {
    Token& token = tokenizer.tokens[id];
    if (tokenizer.kind == Kind::kWordPiece && !token.text.empty()) mark_word_start(token);
    if (token.text.empty()) token = {placeholder_token(id), -1000, TokenType::kUnused};
    // llama.cpp looks for user-defined tokens before it replaces spaces with U+2581, so they need real spaces.
    if (by_scores && token.type == TokenType::kUserDefined) token.text = replace_all(token.text, kSpaceMark, " ");
  }
  drop_repeats(tokenizer.tokens, leniency);
  std::vector<std::string> texts;
  std::vector<float> scores;
  std::vector<int32_t> types;
  texts.reserve(tokenizer.tokens.size());
  for (Token& token : tokenizer.tokens) {
    texts.push_back(std::move(token.text));
    scores.push_back(token.score);
    types.push_back(static_cast<int32_t>(token.type));
  }
  metadata.set(key_of("tokens"), std::move(texts));
  if (tokenizer.has_pieces()) metadata.set(key_of("scores"), std::move(scores));
  metadata.set(key_of("token_type"), std::move(types));
  if (!by_scores && tokenizer.is_bpe()) metadata.set(key_of("merges"), std::move(tokenizer.merges));
}

void write_flags(const Tokenizer& tokenizer, Metadata& metadata) {
  metadata.set(key_of("add_bos_token"), tokenizer.add_bos_token);
  metadata.set(key_of("add_eos_token"), tokenizer.add_eos_token);
  // llama.cpp's default is true for "bert" and "roberta-bpe", and only a tokenizer that appends its EOS has pairs.
  if (tokenizer.add_eos_token || tokenizer.kind == Kind::kWordPiece)
    metadata.set(key_of("add_sep_token"), tokenizer.add_sep_token);
  if (tokenizer.has_pieces()) metadata.set(key_of("add_space_prefix"), tokenizer.add_space_prefix);
  if (tokenizer.kind == Kind::kWordPiece) {
    metadata.set(key_of("normalizer.lowercase"), tokenizer.lowercase);
    metadata.set(key_of("normalizer.strip_accents"), tokenizer.strip_accents);
  }
  if (tokenizer.kind != Kind::kUnigram) return;
  metadata.set(key_of("remove_extra_whitespaces"), tokenizer.remove_extra_whitespaces);
  const std::string& map = tokenizer.character_map;
  if (!map.empty()) metadata.set(key_of("precompiled_charsmap"), std::vector<uint8_t>(map.begin(), map.end()));
}

// Calls `inexact` for each way in which llama.cpp would tokenize differently with this vocabulary.
void check_llama_cpp_support(const Tokenizer& tokenizer, const Leniency& leniency) {
  for (const std::string_view what : tokenizer.unsupported_features)
    inexact(leniency,
            "the SentencePiece model {}, which GGUF cannot say, so llama.cpp will give some text other tokens", what);
  if (!tokenizer.has_pieces() || !tokenizer.is_bpe()) return;
  if (std::ranges::count(byte_tokens(tokenizer), std::optional<uint32_t>()) != 0)
    inexact(leniency,
            "the vocabulary lacks tokens for bytes, so llama.cpp will fail on a character that it does not have");
  if (tokenizer.kind != Kind::kSentencePiece) return;
  if (const std::vector<std::string> texts = made_by_scores_alone(tokenizer.tokens); !texts.empty())
    inexact(leniency, "no merge of {} makes these tokens, but llama.cpp will: {}", kJsonFile, quote_some(texts));
}

template <class T>
std::vector<T> list_of(const Metadata& metadata, std::string_view name, size_t size) {
  std::vector<T> list = metadata.get<std::vector<T>>(key_of(name)).value_or(std::vector<T>(size));
  if (list.size() != size) {
    fail<FormatError>("metadata key {} has {}, and the embedding {}", quote(key_of(name)),
                      count_of(list.size(), "item"), count_of(size, "row"));
  }
  return list;
}

// Whether the text stands for an id that has no token. For the encoders, llama.cpp's converter may put the mark of a
// word's start before a placeholder, or give it the number of the id before.
bool is_placeholder(std::string_view text, size_t id, int32_t type, const Tokenizer& tokenizer) {
  if (text.starts_with("[PAD") && text == placeholder_token(id)) return true;
  if (tokenizer.is_bpe() || type != static_cast<int32_t>(TokenType::kUnused)) return false;
  return text == std::string(kSpaceMark) + placeholder_token(id) || text == placeholder_token(id - 1);
}

void read_tokens(const Metadata& metadata, uint32_t size, Tokenizer& tokenizer) {
  if (metadata.find(key_of("tokens")) == nullptr)
    fail<FormatError>("metadata key {} is missing", quote(key_of("tokens")));
  std::vector<std::string> texts = list_of<std::string>(metadata, "tokens", size);
  const std::vector<float> scores = list_of<float>(metadata, "scores", size);
  const std::vector<int32_t> types = list_of<int32_t>(metadata, "token_type", size);
  tokenizer.tokens.resize(size);
  for (size_t id = 0; id < size; ++id) {
    if (texts[id].empty() || is_placeholder(texts[id], id, types[id], tokenizer)) continue;
    if (tokenizer.kind == Kind::kUnigram && !std::isfinite(scores[id]))
      fail<FormatError>("token {} has the score {}, which is no log probability", id, scores[id]);
    if (!is_utf8(texts[id])) fail<UnsupportedError>("token {} is not UTF-8, as JSON needs: {}", id, quote(texts[id]));
    const bool is_known = types[id] >= 1 && types[id] <= static_cast<int32_t>(TokenType::kByte);
    tokenizer.tokens[id] = {std::move(texts[id]), scores[id], is_known ? TokenType(types[id]) : TokenType::kNormal};
    if (tokenizer.kind == Kind::kWordPiece) mark_continuation(tokenizer.tokens[id]);
  }
  // SentencePiece's own tokens spell a space as U+2581, while tokens that were added after them have real spaces.
  const size_t marked = tokenizer.kind == Kind::kSentencePiece ? tokenizer.base_size() : 0;
  for (Token& token : std::span(tokenizer.tokens).first(marked)) {
    if (token.type == TokenType::kUserDefined) token.text = replace_all(token.text, " ", kSpaceMark);
  }
}

void read_merges(const Metadata& metadata, Tokenizer& tokenizer, const Leniency& leniency) {
  if (metadata.find(key_of("merges")) == nullptr) {
    // llama.cpp loads Kimi's GGUFs without merges. Their ids are tiktoken's ranks.
    if (tokenizer.pre_tokenizer != "kimi-k2") fail<FormatError>("metadata key {} is missing", quote(key_of("merges")));
    tokenizer.merges = merges_from_ranks(tokenizer.tokens);
    return;
  }
  tokenizer.merges = metadata.require<std::vector<std::string>>(key_of("merges"));
  std::vector<std::string> invalid = invalid_merges(tokenizer);
  if (invalid.empty()) return;
  if (const std::vector<std::string> active = merges_without_result(tokenizer, invalid); !active.empty())
    inexact(leniency, "{} cannot hold these merges, whose results the vocabulary lacks: {}", kJsonFile,
            quote_some(active));
  std::ranges::sort(invalid);
  std::erase_if(tokenizer.merges, [&](const std::string& merge) { return std::ranges::binary_search(invalid, merge); });
}

// Gives a special token that has no key the id that its usual text has.
void find_usual_roles(Tokenizer& tokenizer) {
  const auto find = [&](Role role, std::string_view text) {
    if (!tokenizer.ids[role]) tokenizer.ids[role] = tokenizer.find(text);
  };
  if (tokenizer.kind == Kind::kSentencePiece || tokenizer.kind == Kind::kUnigram) {
    for (const auto& [role, name] : {std::pair(kUnk, "<unk>"), {kBos, "<s>"}, {kEos, "</s>"}}) find(role, name);
  }
  if (tokenizer.kind == Kind::kUnigram) find(kPad, "<pad>");
  if (tokenizer.kind != Kind::kWordPiece) return;
  for (const Role role : {kBos, kUnk, kSep, kPad, kMask}) {
    find(role, find_encoder_class(kBertClass)->tokens[role]);
  }
}

void read_roles(const Metadata& metadata, Tokenizer& tokenizer) {
  const auto id_of = [&](std::string_view role) -> std::optional<uint32_t> {
    const std::optional<uint32_t> id = metadata.get<uint32_t>(id_key_of(role));
    return id && *id < tokenizer.tokens.size() && !tokenizer.tokens[*id].text.empty() ? id : std::nullopt;
  };
  for (size_t role = 0; role < kRoles; ++role) tokenizer.ids[role] = id_of(kRoleNames[role].gguf);
  // Older files give BERT's first token under a key of its own, and may have a stale BOS.
  if (tokenizer.kind == Kind::kWordPiece && id_of("cls")) tokenizer.ids[kBos] = id_of("cls");
  find_usual_roles(tokenizer);
  if (!tokenizer.is_bpe() && !tokenizer.ids[kUnk])
    fail<FormatError>("metadata key {} is missing", quote(id_key_of("unknown")));
  if (tokenizer.kind == Kind::kWordPiece) {
    tokenizer.ids[kEos] = tokenizer.ids[kSep];
    return;
  }
  std::vector<std::optional<uint32_t>> stops;
  for (const std::string_view role : kStopRoles) stops.push_back(id_of(role));
  // Ollama's files list every EOS id under one key.
  for (const int64_t id :
       metadata.get<std::vector<int64_t>>(key_of("eos_token_ids")).value_or(std::vector<int64_t>())) {
    if (id >= 0 && id < std::ssize(tokenizer.tokens) && !tokenizer.tokens[static_cast<size_t>(id)].text.empty())
      stops.emplace_back(static_cast<uint32_t>(id));
  }
  for (const uint32_t id : stops_by_text(tokenizer)) stops.emplace_back(id);
  std::unordered_set<uint32_t> seen;
  for (const std::optional<uint32_t> id : stops) {
    if (id && id != tokenizer.ids[kEos] && seen.insert(*id).second) tokenizer.other_eos_ids.push_back(*id);
  }
}

std::string read_character_map(const Metadata& metadata) {
  const std::string key = key_of("precompiled_charsmap");
  const Value* value = metadata.find(key);
  if (value == nullptr) return "";
  std::string map;
  if (const auto* signed_bytes = value->get_if<std::vector<int8_t>>()) {
    map.assign(signed_bytes->begin(), signed_bytes->end());
  } else {
    const auto bytes = metadata.require<std::vector<uint8_t>>(key);
    map.assign(bytes.begin(), bytes.end());
  }
  if (!is_valid_character_map(map)) fail<FormatError>("metadata key {} is damaged", quote(key));
  return map;
}

// Reads the flags. An absent key has llama.cpp's default, unless the comments say otherwise.
void read_flags(const Metadata& metadata, Tokenizer& tokenizer) {
  const auto flag = [&](std::string_view name, bool absent) {
    return metadata.get<bool>(key_of(name)).value_or(absent);
  };
  const bool is_wordpiece = tokenizer.kind == Kind::kWordPiece;
  const bool is_unigram = tokenizer.kind == Kind::kUnigram;
  const PreTokenizer* pre_tokenizer = find_pre_tokenizer(tokenizer.pre_tokenizer);
  const bool usual_bos =
      pre_tokenizer != nullptr ? pre_tokenizer->add_bos_token : tokenizer.has_pieces() && !is_unigram;
  tokenizer.add_bos_token = (is_wordpiece || flag("add_bos_token", usual_bos)) && tokenizer.ids[kBos];
  tokenizer.add_eos_token = (is_wordpiece || flag("add_eos_token", is_unigram)) && tokenizer.ids[kEos];
  // The files of RoBERTa and XLM-RoBERTa that predate add_sep_token need the separator too. BERT's have one separator,
  // which stands for the EOS if they lack add_eos_token.
  const bool is_robertas = tokenizer.pre_tokenizer == "roberta-bpe" ||
                           (tokenizer.add_bos_token && (is_unigram || has_fairseq_ids(tokenizer)));
  tokenizer.add_sep_token =
      flag("add_sep_token", is_robertas) && tokenizer.add_eos_token && flag("add_eos_token", is_unigram);
  if (tokenizer.add_sep_token && !tokenizer.ids[kSep]) tokenizer.ids[kSep] = tokenizer.ids[kEos];
  tokenizer.add_space_prefix = tokenizer.kind == Kind::kSentencePiece ? flag("add_space_prefix", true)
                                                                      : is_unigram && flag("add_space_prefix", false);
  tokenizer.remove_extra_whitespaces = is_unigram && flag("remove_extra_whitespaces", false);
  tokenizer.lowercase = !is_wordpiece || flag("normalizer.lowercase", true);
  tokenizer.strip_accents = !is_wordpiece || flag("normalizer.strip_accents", tokenizer.lowercase);
}

// Recovers what another converter's GGUF says about its original tokenizer only indirectly.
void guess_original(const Metadata& metadata, Tokenizer& tokenizer) {
  take_flags_from_name(metadata, tokenizer);
  if (tokenizer.kind == Kind::kUnigram) restore_class_tokens(tokenizer);
  if (tokenizer.kind == Kind::kWordPiece && metadata.find(key_of("normalizer.lowercase")) == nullptr &&
      metadata.find(key_of("normalizer.strip_accents")) == nullptr)
    guess_normalizer(tokenizer);
  // The masks of RoBERTa and ModernBERT take the place of a word and of the space before it.
  if (tokenizer.pre_tokenizer == "roberta-bpe" || tokenizer.pre_tokenizer == "modern-bert") {
    if (!tokenizer.ids[kMask]) tokenizer.ids[kMask] = tokenizer.find("<mask>");
    if (tokenizer.ids[kMask]) tokenizer.tokens[*tokenizer.ids[kMask]].flags |= kLeftStrip;
  }
  // SmolLM3 has Llama 3's tokenizer, with ignore_merges. llama.cpp's converter mistakes it for one without.
  if (tokenizer.pre_tokenizer == "smaug-bpe" && metadata.get<std::string>("general.architecture") == "smollm3")
    tokenizer.pre_tokenizer = "llama-bpe";
}

}  // namespace

void omit_eos_from_chat_prompts(Tokenizer& tokenizer) {
  if (!tokenizer.add_eos_token || tokenizer.templates.empty()) return;
  if (tokenizer.pipeline.find(kPostProcessor) == nullptr)
    tokenizer.pipeline.set(kPostProcessor, post_processor_of(tokenizer));
  tokenizer.add_eos_token = tokenizer.add_sep_token = false;
}

void write_gguf(Tokenizer tokenizer, Metadata& metadata, const Leniency& leniency) {
  check_llama_cpp_support(tokenizer, leniency);
  fit_name_to_flags(tokenizer, metadata);
  if (tokenizer.kind == Kind::kMergedPieces) show_gemma4_markers(tokenizer);
  const std::vector<uint32_t> stops = stops_to_list(tokenizer, leniency);
  const std::optional<std::string> pipeline = pipeline_text(tokenizer);
  metadata.set(std::string(kModelKey), std::string(kModelNames[static_cast<size_t>(tokenizer.kind)]));
  // llama.cpp takes the pre-tokenizer of "gemma4" from that name.
  if (tokenizer.kind != Kind::kMergedPieces)
    metadata.set(std::string(kPreTokenizerKey),
                 tokenizer.kind == Kind::kByteLevel ? tokenizer.pre_tokenizer : "default");
  write_tokens(tokenizer, metadata, leniency);
  for (size_t role = 0; role < kRoles; ++role) {
    if (tokenizer.ids[role]) metadata.set(id_key_of(kRoleNames[role].gguf), *tokenizer.ids[role]);
  }
  for (size_t i = 0; i < stops.size(); ++i) metadata.set(id_key_of(kStopRoles[i]), stops[i]);
  write_flags(tokenizer, metadata);
  write_templates(tokenizer.templates, metadata);
  if (pipeline) metadata.set(kPipelineKey, *pipeline);
}

std::optional<Tokenizer> read_gguf(const Metadata& metadata, uint32_t size, const Limits& limits,
                                   const Leniency& leniency) {
  const std::string model = metadata.get<std::string>(kModelKey).value_or(std::string(kNoVocabulary[0]));
  if (std::ranges::count(kNoVocabulary, model) != 0) return std::nullopt;
  const std::string_view* known = std::ranges::find(kModelNames, model);
  if (known == std::end(kModelNames)) {
    fail<UnsupportedError>(
        "the tokenizer is of the kind {}, and tensorferry takes llama, gpt2, gemma4, bert and t5; leave it out with "
        "--metadata {}=none",
        quote(model), kModelKey);
  }
  Tokenizer tokenizer;
  tokenizer.kind = static_cast<Kind>(known - kModelNames);
  read_tokens(metadata, size, tokenizer);
  if (tokenizer.kind == Kind::kByteLevel)
    tokenizer.pre_tokenizer = metadata.get<std::string>(kPreTokenizerKey).value_or("default");
  if (tokenizer.kind == Kind::kUnigram) tokenizer.character_map = read_character_map(metadata);
  if (tokenizer.is_bpe() && tokenizer.kind != Kind::kSentencePiece) read_merges(metadata, tokenizer, leniency);
  if (tokenizer.kind == Kind::kMergedPieces) hide_gemma4_markers(tokenizer);
  read_roles(metadata, tokenizer);
  read_flags(metadata, tokenizer);
  tokenizer.templates = read_templates(metadata);
  if (const std::optional<std::string> text = metadata.get<std::string>(kPipelineKey))
    take_pipeline({parse_config(*text, kPipelineKey, limits), kPipelineKey}, tokenizer);
  if (tokenizer.pipeline.items.empty()) guess_original(metadata, tokenizer);
  return tokenizer;
}

}  // namespace ferry::tokenizers
