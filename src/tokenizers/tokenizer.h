// A model's tokenizer, as data to move between a Hugging Face folder and GGUF. Nothing here tokenizes.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/fail.h"
#include "io/config_file.h"

namespace ferry::tokenizers {

inline constexpr std::string_view kModelKey = "tokenizer.ggml.model";
inline constexpr std::string_view kPreTokenizerKey = "tokenizer.ggml.pre";
inline constexpr std::string_view kNoVocabulary[] = {"no_vocab", "none"};

inline constexpr std::string_view kJsonFile = "tokenizer.json";
inline constexpr std::string_view kSentencePieceFile = "tokenizer.model";
inline constexpr std::string_view kT5PiecesFile = "spiece.model";
inline constexpr std::string_view kFairseqPiecesFile = "sentencepiece.bpe.model";
inline constexpr std::string_view kWordPieceFile = "vocab.txt";
inline constexpr std::string_view kTekkenFile = "tekken.json";
inline constexpr std::string_view kTiktokenFile = "tiktoken.model";
inline constexpr std::string_view kSettingsFile = "tokenizer_config.json";
inline constexpr std::string_view kVocabularyFile = "vocab.json";
inline constexpr std::string_view kMergesFile = "merges.txt";
inline constexpr std::string_view kAddedFile = "added_tokens.json";
inline constexpr std::string_view kSpecialFile = "special_tokens_map.json";
// The subfolder that holds the chat templates other than the default one.
inline constexpr std::string_view kTemplatesFolder = "additional_chat_templates/";

// U+2581, which stands for a space in SentencePiece.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

// The score of a token that no merge in tokenizer.json produces.
inline constexpr float kNeverMerged = -0x1p30F;

enum class Kind : uint8_t {
  kSentencePiece,  // SentencePiece's BPE.
  kByteLevel,
  kMergedPieces,  // SentencePiece's tokens, joined by a list of merges. See gemma4.h.
  kWordPiece,     // See wordpiece.h.
  kUnigram,       // See unigram.h.
};

// SentencePiece and GGUF use these same numbers.
enum class TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// Whether a token of this type is an added token, which is matched whole before the rest of the text is split.
inline bool is_added(TokenType type) { return type >= TokenType::kUnknown && type <= TokenType::kUserDefined; }

// The properties of an added token that a folder records and GGUF's token types cannot.
enum TokenFlag : uint8_t {
  kSingleWord = 1,
  kLeftStrip = 2,
  kRightStrip = 4,
  kNormalized = 8,
  kNotSpecial = 16,     // The token has the type kControl, but the folder does not mark it as special.
  kHasSpaceMarks = 32,  // The folder spells the token's spaces as U+2581.
};

struct Token {
  std::string text;  // In the folder's spelling. Empty for an id that has no token.
  float score = 0;   // BPE first merges the pair whose result scores highest. Unigram's is a log probability.
  TokenType type = TokenType::kUnused;
  uint8_t flags = 0;
};

enum Role : uint8_t { kBos, kEos, kUnk, kSep, kPad, kMask, kRoles };

struct RoleName {
  std::string_view folder;
  std::string_view gguf;
};
inline constexpr RoleName kRoleNames[kRoles] = {
    {"bos", "bos"}, {"eos", "eos"}, {"unk", "unknown"}, {"sep", "seperator"}, {"pad", "padding"}, {"mask", "mask"},
};

struct ChatTemplate {
  std::string name;  // The main template is named "default".
  std::string text;
};

struct Tokenizer {
  Kind kind = Kind::kByteLevel;
  std::vector<Token> tokens;              // Indexed by id, with an entry for each row of the model's embedding.
  std::vector<std::string> merges;        // Each is written as "a b". Only BPE with a list of merges has any.
  std::string pre_tokenizer;              // llama.cpp's name for the pre-tokenizer. Byte-level only.
  bool add_space_prefix = false;          // Whether a space is put before the text. SentencePiece only.
  bool remove_extra_whitespaces = false;  // Unigram only.
  std::string character_map;              // SentencePiece's precompiled normalization rules, or empty. Unigram only.
  bool lowercase = true;                  // WordPiece only.
  bool strip_accents = true;              // WordPiece only.
  bool add_bos_token = false;             // For BERT, the BOS is [CLS] and the EOS is [SEP].
  bool add_eos_token = false;
  bool add_sep_token = false;                       // Whether the separator follows the EOS of a pair's first text.
  std::array<std::optional<uint32_t>, kRoles> ids;  // The special tokens, indexed by Role.
  std::vector<uint32_t> other_eos_ids;              // The other tokens that end generation.
  std::vector<ChatTemplate> templates;
  bool matches_sentencepiece_file = false;  // Whether the tokens are exactly those of the folder's tokenizer.model.
  // The ways in which tokenizer.model differs from what llama.cpp runs, as phrases for a message.
  std::vector<std::string_view> unsupported_features;
  Json pipeline = json_object();  // See pipeline.h.

  // Whether the tokens spell spaces and bytes as SentencePiece does.
  bool has_pieces() const { return kind != Kind::kByteLevel && kind != Kind::kWordPiece; }
  // Whether the tokens are built by merging, as in all forms of BPE.
  bool is_bpe() const { return kind != Kind::kWordPiece && kind != Kind::kUnigram; }
  // Returns the highest id that has this text.
  std::optional<uint32_t> find(std::string_view text) const;
  // Returns the number of tokens without the added tokens and unused ids at the end.
  size_t base_size() const;
};

struct FolderRequest {
  std::span<const Attachment> files;
  const Config& model_config;
  uint32_t size;                   // The rows of the embedding.
  std::string_view default_class;  // The family's tokenizer class, for a folder that names none.
  std::string_view pre_tokenizer;  // The user's value for tokenizer.ggml.pre, or empty.
  const Limits& limits;
  const WarningHandler& on_warning;
  bool allow_inexact = false;
};

// Throws FormatError for a file whose `count` tokens do not fit the embedding.
[[noreturn]] void refuse_as_too_large(const Source& file, size_t count, const FolderRequest& request);

bool has_tokenizer(std::span<const Attachment> files);
// Whether `read_folder` reads a file with this name.
bool is_tokenizer_file(std::string_view name);
// Whether the file is tekken.json, or a SentencePiece model whose name ends with Mistral's version.
bool is_mistral_file(std::string_view name);
// Returns a token's text, which a config gives as a string or as an object with a "content". `value` may be null.
std::string token_in(const Json* value);
Tokenizer read_folder(const FolderRequest& request);
std::vector<Attachment> write_folder(const Tokenizer& tokenizer, uint32_t context);

// Returns nothing if the file declares that it has no vocabulary. `size` is the number of rows in the embedding.
std::optional<Tokenizer> read_gguf(const Metadata& metadata, uint32_t size, const Limits& limits,
                                   const Leniency& leniency);
void write_gguf(Tokenizer tokenizer, Metadata& metadata, const Leniency& leniency);

// Turns add_eos_token off for a chat model. Its tokenizer may append the EOS for training, but transformers never
// appends it to a chat's prompt, whereas llama.cpp would do so or abort. The post-processor is saved in `pipeline`, so
// that a folder made from the GGUF still appends the EOS.
void omit_eos_from_chat_prompts(Tokenizer& tokenizer);

}  // namespace ferry::tokenizers
