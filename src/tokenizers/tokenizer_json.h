// tokenizer.json, the file of Hugging Face's tokenizers library.
#pragma once

#include "tokenizers/vocabulary_file.h"

namespace ferry::tokenizers {

inline constexpr std::pair<std::string_view, TokenFlag> kFlagNames[] = {
    {"single_word", kSingleWord}, {"lstrip", kLeftStrip}, {"rstrip", kRightStrip}, {"normalized", kNormalized}};

// Reads an entry of tokenizer.json's "added_tokens", or of tokenizer_config.json's "added_tokens_decoder".
AddedToken added_token_from(const Config& entry, uint32_t id);

// Throws FormatError if the embedding has no row for an ordinary token, and UnsupportedError for a tokenization
// algorithm other than BPE.
VocabularyFile read_json(const Source& file, const FolderRequest& request);

// Reads the older vocab.json and merges.txt. These do not describe the pre-tokenizer, so `class_name` decides it.
VocabularyFile read_vocabulary_and_merges(const Source& vocabulary, const Source& merges, std::string_view class_name,
                                          const FolderRequest& request);

// Returns a post-processor that implements `add_bos_token` and `add_eos_token`.
Json post_processor_of(const Tokenizer& tokenizer);

std::string json_file(const Tokenizer& tokenizer);

// Returns an added token's JSON entry, without its id.
Json entry_of(const Token& token);

}  // namespace ferry::tokenizers
