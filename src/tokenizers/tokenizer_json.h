// tokenizer.json, the file of Hugging Face's tokenizers library.
#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

inline constexpr std::pair<std::string_view, TokenFlag> kFlagNames[] = {
    {"single_word", kSingleWord}, {"lstrip", kLeftStrip}, {"rstrip", kRightStrip}, {"normalized", kNormalized}};

struct AddedToken {
  uint32_t id;
  std::string text;
  bool special;
  uint8_t flags = 0;
};

// Reads an entry of tokenizer.json's "added_tokens", or of tokenizer_config.json's "added_tokens_decoder".
AddedToken added_token_from(const Config& entry, uint32_t id);

struct JsonTokenizer {
  Tokenizer tokenizer;  // The added tokens are not yet in it.
  std::vector<AddedToken> added;
  // The tokens that the post-processor puts before and after a text.
  std::vector<std::string> before;
  std::vector<std::string> after;
  Json post_processor;
  bool prepends_by_normalizing = false;  // If true, a normalized added token matches only after a space.
};

// Throws FormatError if the embedding has no row for an ordinary token, and UnsupportedError for a tokenization
// algorithm other than BPE.
JsonTokenizer read_json(const Source& file, const FolderRequest& request);

// Reads the older vocab.json and merges.txt. These do not describe the pre-tokenizer, so `class_name` decides it.
JsonTokenizer read_vocabulary_and_merges(const Source& vocabulary, const Source& merges, std::string_view class_name,
                                         const FolderRequest& request);

// Returns a post-processor that implements `add_bos_token` and `add_eos_token`.
Json post_processor_of(const Tokenizer& tokenizer);

std::string json_file(const Tokenizer& tokenizer);

// Returns an added token's JSON entry, without its id.
Json entry_of(const Token& token);

}  // namespace ferry::tokenizers
