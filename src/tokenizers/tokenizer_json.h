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

// From an entry of "added_tokens", or of tokenizer_config.json's "added_tokens_decoder".
AddedToken added_token_from(const Config& entry, uint32_t id);

struct JsonTokenizer {
  Tokenizer tokenizer;  // With none of the added tokens.
  std::vector<AddedToken> added;
  // What the post-processor puts around a text.
  std::vector<std::string> before;
  std::vector<std::string> after;
  Json post_processor;
  bool prepends_by_normalizing = false;  // Then a normalized token is found only after a space.
};

// Throws FormatError for a token that the embedding has no row for, and UnsupportedError for a kind that GGUF lacks.
JsonTokenizer read_json(const Source& file, const FolderRequest& request);

// The older vocab.json and merges.txt, which leave the splitter to the tokenizer's class.
JsonTokenizer read_vocabulary_and_merges(const Source& vocabulary, const Source& merges, std::string_view class_name,
                                         const FolderRequest& request);

// The post-processor that does what `adds_bos` and `adds_eos` say.
Json post_processor_of(const Tokenizer& tokenizer);

std::string json_file(const Tokenizer& tokenizer);

// An added token's entry, but for its id.
Json entry_of(const Token& token);

}  // namespace ferry::tokenizers
