// tokenizer.json, the file of Hugging Face's tokenizers library.
#pragma once

#include "tokenizers/vocabulary_file.h"

namespace ferry::tokenizers {

inline constexpr std::pair<std::string_view, TokenFlag> kFlagNames[] = {
    {"single_word", kSingleWord}, {"lstrip", kLeftStrip}, {"rstrip", kRightStrip}, {"normalized", kNormalized}};

// Reads an entry of tokenizer.json's "added_tokens", or of tokenizer_config.json's "added_tokens_decoder".
AddedToken added_token_from(const Config& entry, uint32_t id);

// Throws FormatError if the embedding has no row for an ordinary token, and UnsupportedError for a tokenization
// algorithm other than BPE, WordPiece and Unigram.
VocabularyFile read_json(const Source& file, const FolderRequest& request);

// Reads the older vocab.json and merges.txt. These do not describe the pre-tokenizer, so `class_name` decides it.
VocabularyFile read_vocabulary_and_merges(const Source& vocabulary, const Source& merges, std::string_view class_name,
                                          const FolderRequest& request);

// Finds the tokens that the post-processor in `root`, which is all of tokenizer.json, puts around a text and a pair.
void read_post_processor(const Config& root, VocabularyFile& read);
// Sets `add_sep_token` for a tokenizer that appends its EOS, and saves its post-processor in the pipeline. Calls
// `inexact` if the model is a classifier and llama.cpp would join its pairs in another way.
void settle_pairs(VocabularyFile& read, const FolderRequest& request);
// Returns a post-processor that implements `add_bos_token`, `add_eos_token` and `add_sep_token`.
Json post_processor_of(const Tokenizer& tokenizer);

std::string json_file(const Tokenizer& tokenizer);
// Returns how many of the tokens go into the model's "vocab". The others are added tokens.
size_t vocabulary_size(const Tokenizer& tokenizer);

// Returns an added token's JSON entry, without its id.
Json entry_of(const Token& token);

}  // namespace ferry::tokenizers
