// The field numbers are those of sentencepiece_model.proto.
#include "tokenizers/sentencepiece.h"

#include <algorithm>
#include <cmath>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "base/fail.h"
#include "base/limits.h"
#include "base/names.h"
#include "base/protobuf.h"
#include "tokenizers/token_index.h"
#include "tokenizers/unigram.h"

namespace ferry::tokenizers {
namespace {

using protozero::pbf_reader;
using protozero::pbf_writer;
using protozero::tag_and_type;
using Wire = protozero::pbf_wire_type;

enum ModelField : uint8_t { kPiece = 1, kTrainer, kNormalizer };
enum PieceField : uint8_t { kText = 1, kScore, kType };
enum TrainerField : uint8_t { kAlgorithm = 3, kSpaceIsSuffix = 24, kByteFallback = 35, kFirstId = 40, kFirstName = 45 };
enum NormalizerField : uint8_t { kName = 1, kCharacterMap, kAddsSpace, kSqueezesSpaces, kMarksSpaces };

enum Algorithm : uint8_t { kUnigram = 1, kBpe };
// The trainer's fields list the ids, and then the names, of the special tokens in this order.
constexpr Role kNamedRoles[] = {kUnk, kBos, kEos, kPad};
constexpr std::string_view kUsualNames[] = {"<unk>", "<s>", "</s>", "<pad>"};

Token read_piece(pbf_reader piece, const Source& file) {
  Token token{.text = {}, .type = TokenType::kNormal};
  while (piece.next()) {
    switch (piece.tag_and_type()) {
      case tag_and_type(kText, Wire::length_delimited): token.text = piece.get_string(); break;
      case tag_and_type(kScore, Wire::fixed32): token.score = piece.get_float(); break;
      case tag_and_type(kType, Wire::varint):
        token.type = TokenType(std::min<uint64_t>(piece.get_uint64(), 255));
        break;
      default: piece.skip();
    }
  }
  if (token.text.empty() || token.type < TokenType::kNormal || token.type > TokenType::kByte)
    fail_in(file, "the piece {} is empty, or of an unknown type", quote(token.text));
  return token;
}

[[noreturn]] void refuse_as_damaged(const Source& file) {
  fail_in(file, "the SentencePiece model is damaged or cut short; download or copy it again");
}

// Checks a file that ends after its `count` pieces (SentencePiece's word for tokens), without the trainer's settings.
// Such a file is valid, but if it has fewer tokens than the embedding, it has probably been truncated.
void check_bare_pieces(size_t count, const Source& file, const FolderRequest& request) {
  if (count < request.size / 2 + request.size / 4) refuse_as_damaged(file);
  if (count < request.size) {
    inexact(request, "{} ends after {} of the model's {}, and may be cut short", kSentencePieceFile, with_commas(count),
            count_of(request.size, "token"));
  }
}

void read_unigram_settings(const Message& normalizer, const Source& file, Tokenizer& tokenizer) {
  tokenizer.kind = Kind::kUnigram;
  tokenizer.remove_extra_whitespaces = normalizer.number(kSqueezesSpaces, 1) != 0;
  tokenizer.character_map = normalizer[kCharacterMap].bytes();
  const auto is_sound = [](const Token& token) { return std::isfinite(token.score) && is_utf8(token.text); };
  // The normalizer's settings come last, so a file that lacks them has lost its end.
  if (!normalizer.is_present() || !is_valid_character_map(tokenizer.character_map) ||
      !std::ranges::all_of(tokenizer.tokens, is_sound))
    refuse_as_damaged(file);
}

Tokenizer read_model(const std::string& bytes, const Source& file, const FolderRequest& request) {
  Tokenizer tokenizer;
  tokenizer.kind = Kind::kSentencePiece;
  Message trainer;
  Message normalizer;
  for (pbf_reader model(bytes); model.next();) {
    switch (model.tag_and_type()) {
      case tag_and_type(kPiece, Wire::length_delimited):
        tokenizer.tokens.push_back(read_piece(model.get_message(), file));
        check_token_count(request.limits, file.name(), tokenizer.tokens.size());
        break;
      case tag_and_type(kTrainer, Wire::length_delimited): trainer = Message(model.get_view()); break;
      case tag_and_type(kNormalizer, Wire::length_delimited): normalizer = Message(model.get_view()); break;
      default: model.skip();
    }
  }
  if (trainer.bytes().empty()) check_bare_pieces(tokenizer.tokens.size(), file, request);

  for (uint32_t i = 0; i < std::size(kNamedRoles); ++i) {
    const Message name = trainer[kFirstName + i];
    const std::optional<uint32_t> id = tokenizer.find(name.is_present() ? name.bytes() : kUsualNames[i]);
    if (id && is_added(tokenizer.tokens[*id].type)) tokenizer.ids[kNamedRoles[i]] = id;
  }
  tokenizer.add_space_prefix = normalizer.number(kAddsSpace, 1) != 0;
  tokenizer.add_bos_token = true;
  const auto note_if = [&](bool holds, std::string_view what) {
    if (holds && !trainer.bytes().empty()) tokenizer.unsupported_features.push_back(what);
  };
  const uint64_t algorithm = trainer.bytes().empty() ? uint64_t{kBpe} : trainer.number(kAlgorithm, kUnigram);
  note_if(trainer.number(kSpaceIsSuffix, 0) != 0, "puts spaces at the ends of words");
  if (algorithm == kUnigram) {
    note_if(normalizer.number(kMarksSpaces, 1) == 0, "does not mark its spaces");
    read_unigram_settings(normalizer, file, tokenizer);
    return tokenizer;
  }
  note_if(algorithm != kBpe, "is neither BPE nor Unigram");
  note_if(!normalizer[kCharacterMap].bytes().empty(), "normalizes characters");
  note_if(normalizer.number(kSqueezesSpaces, 1) != 0, "removes extra spaces");
  return tokenizer;
}

// Returns the type to write for a token. SentencePiece never matches a control token in text, so chat markers such as
// <start_of_turn> must be user-defined tokens.
TokenType type_in_file(const Tokenizer& tokenizer, uint32_t id) {
  if (id == tokenizer.ids[kUnk]) return TokenType::kUnknown;
  const TokenType type = tokenizer.tokens[id].type;
  if (type == TokenType::kByte) return TokenType::kNormal;  // The caller restores kByte if all 256 bytes have a token.
  if (!is_added(type)) return type;
  const bool named = std::ranges::any_of(kNamedRoles, [&](Role role) { return tokenizer.ids[role] == id; });
  return named ? TokenType::kControl : TokenType::kUserDefined;
}

}  // namespace

std::optional<Tokenizer> read_sentencepiece(const Source& file, const FolderRequest& request) {
  const std::string bytes = read_whole(file, request.limits);
  if (!bytes.starts_with('\n')) return std::nullopt;
  try {
    return read_model(bytes, file, request);
  } catch (const protozero::exception&) {
    refuse_as_damaged(file);
  }
}

std::optional<std::string> sentencepiece_file(const Tokenizer& tokenizer, size_t count) {
  if (tokenizer.ids[kUnk].value_or(count) >= count) return std::nullopt;
  std::vector<Token> tokens;
  for (uint32_t id = 0; id < count; ++id) {
    const Token& token = tokenizer.tokens[id];
    tokens.push_back({token.text.empty() ? placeholder_token(id) : replace_all(token.text, " ", kSpaceMark),
                      token.score, type_in_file(tokenizer, id)});
  }
  // SentencePiece refuses a model in which two pieces have the same text.
  for (const uint32_t id : std::vector(TokenIndex(tokens).repeats()))
    tokens[id] = {placeholder_token(id), 0, TokenType::kUnused};
  const auto bytes = byte_tokens(tokenizer);
  const bool has_bytes = std::ranges::all_of(bytes, [&](auto id) { return id.value_or(count) < count; });
  for (size_t byte = 0; has_bytes && byte < bytes.size(); ++byte)
    tokens[*bytes[byte]] = {fmt::format("<0x{:02X}>", byte), 0, TokenType::kByte};

  std::string out;
  pbf_writer model(out);
  for (const Token& token : tokens) {
    pbf_writer piece(model, kPiece);
    piece.add_string(kText, token.text);
    piece.add_float(kScore, token.score);
    piece.add_enum(kType, static_cast<int32_t>(token.type));
  }
  pbf_writer trainer(model, kTrainer);
  trainer.add_uint64(kAlgorithm, tokenizer.is_bpe() ? kBpe : kUnigram);
  trainer.add_bool(kByteFallback, has_bytes);
  for (uint32_t i = 0; i < std::size(kNamedRoles); ++i) {
    const size_t id = tokenizer.ids[kNamedRoles[i]].value_or(count);
    trainer.add_int32(kFirstId + i, id < count ? static_cast<int32_t>(id) : -1);
    if (id < count) trainer.add_string(kFirstName + i, tokens[id].text);
  }
  trainer.commit();
  pbf_writer normalizer(model, kNormalizer);
  normalizer.add_string(kName, tokenizer.character_map.empty() ? "identity" : "user_defined");
  if (!tokenizer.character_map.empty()) normalizer.add_bytes(kCharacterMap, tokenizer.character_map);
  normalizer.add_bool(kAddsSpace, tokenizer.add_space_prefix);
  normalizer.add_bool(kSqueezesSpaces, tokenizer.remove_extra_whitespaces);
  normalizer.commit();
  return out;
}

std::optional<uint8_t> byte_of(std::string_view token) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  if (token.size() != 6 || !token.starts_with("<0x") || token.find_first_not_of(kDigits, 3) != 5 || token[5] != '>')
    return std::nullopt;
  return static_cast<uint8_t>(kDigits.find(token[3]) * 16 + kDigits.find(token[4]));
}

std::array<std::optional<uint32_t>, 256> byte_tokens(const Tokenizer& tokenizer) {
  std::array<std::optional<uint32_t>, 256> ids;
  for (uint32_t id = 0; id < tokenizer.tokens.size(); ++id) {
    const std::string& text = tokenizer.tokens[id].text;
    if (const std::optional<uint8_t> byte = byte_of(text)) ids[*byte] = id;
    if (text.size() == 1 && !ids[static_cast<uint8_t>(text[0])]) ids[static_cast<uint8_t>(text[0])] = id;
  }
  return ids;
}

std::string placeholder_token(size_t id) { return fmt::format("[PAD{}]", id); }

}  // namespace ferry::tokenizers
