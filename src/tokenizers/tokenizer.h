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
inline constexpr std::string_view kSplitterKey = "tokenizer.ggml.pre";
inline constexpr std::string_view kNoVocabulary[] = {"no_vocab", "none"};

inline constexpr std::string_view kJsonFile = "tokenizer.json";
inline constexpr std::string_view kPiecesFile = "tokenizer.model";
inline constexpr std::string_view kSettingsFile = "tokenizer_config.json";
// In a list of files, the name of a further chat template starts so.
inline constexpr std::string_view kTemplatesFolder = "additional_chat_templates/";

// U+2581, which stands for a space in SentencePiece.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

// The score of a token that no merge of tokenizer.json makes.
inline constexpr float kNeverMerged = -0x1p30F;

enum class Kind : uint8_t { kSentencePiece, kByteLevel };

// SentencePiece and GGUF have the same numbers.
enum class TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// One that is found in the text whole, before the rest is split.
inline bool is_added(TokenType type) { return type >= TokenType::kUnknown && type <= TokenType::kUserDefined; }

// What a folder says of an added token, and GGUF's types do not.
enum TokenFlag : uint8_t {
  kSingleWord = 1,
  kLeftStrip = 2,
  kRightStrip = 4,
  kNormalized = 8,
  kNotSpecial = 16,  // Though it is a control token.
  kHasSpaceMarks = 32,
};

struct Token {
  std::string text;  // As the folder spells it. Empty for an id that has no token.
  float score = 0;   // In SentencePiece, the pair that makes the token with the highest is merged first.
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
  std::string name;  // The usual one is "default".
  std::string text;
};

struct Tokenizer {
  Kind kind = Kind::kByteLevel;
  std::vector<Token> tokens;        // By id. In a model, one for each row of the embedding.
  std::vector<std::string> merges;  // "a b". Byte-level only.
  std::string splitter;             // llama.cpp's name for the pre-tokenizer. Byte-level only.
  bool adds_space = false;          // Before the text. SentencePiece only.
  bool adds_bos = false;
  bool adds_eos = false;
  std::array<std::optional<uint32_t>, kRoles> ids;
  std::vector<uint32_t> other_stops;  // Beside the EOS.
  std::vector<ChatTemplate> templates;
  bool is_pieces_file = false;  // Its tokens are just those of the folder's tokenizer.model.
  // How that differs from the plain BPE that llama.cpp runs.
  std::vector<std::string_view> peculiarities;
  Json pipeline = json_object();  // See pipeline.h.

  // The last with that text.
  std::optional<uint32_t> find(std::string_view text) const;
  // Up to the last token that is neither added nor absent.
  size_t base_size() const;
};

struct FolderRequest {
  std::span<const Attachment> files;
  const Config& model_config;
  uint32_t size;                 // The rows of the embedding.
  std::string_view usual_class;  // Of this family, for a folder that names none.
  std::string_view splitter;     // The user's, or empty.
  const Limits& limits;
  const WarningHandler& on_warning;
  bool allow_inexact = false;
};

bool has_tokenizer(std::span<const Attachment> files);
// Whether a file of that name is one that `read_folder` looks for.
bool is_tokenizer_file(std::string_view name);
Tokenizer read_folder(const FolderRequest& request);
std::vector<Attachment> write_folder(const Tokenizer& tokenizer, uint32_t context);

// Empty for a file that says it has no vocabulary.
std::optional<Tokenizer> read_gguf(const Metadata& metadata, uint32_t size, const Limits& limits,
                                   const Leniency& leniency);
void write_gguf(Tokenizer tokenizer, Metadata& metadata, const Leniency& leniency);

// A chat model's tokenizer may append the EOS to each text, for training. transformers never does that to the prompt of
// a chat, but llama.cpp would, or aborts. This turns it off for GGUF, and keeps it for the way back.
void leave_chat_prompts_open(Tokenizer& tokenizer);

}  // namespace ferry::tokenizers
