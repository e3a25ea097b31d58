// What a reader takes from a file that holds a vocabulary. Each kind of file has its own reader, and read_folder.cc
// completes the result with the folder's other files.
#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

struct AddedToken {
  uint32_t id;
  std::string text;
  bool special;
  uint8_t flags = 0;
};

struct VocabularyFile {
  Tokenizer tokenizer;  // The tokens of `added` are not yet in it.
  std::vector<AddedToken> added;
  // The tokens that the post-processor puts before and after a text.
  std::vector<std::string> before;
  std::vector<std::string> after;
  std::vector<std::string> pair;  // All tokens of a pair, with "" in the place of each text. Empty if it is not known.
  Json post_processor;
  // Whether those lists count, even if empty. Otherwise the settings add_bos_token and add_eos_token do.
  bool has_post_processor = false;
  std::string_view implied_class;        // The tokenizer class that the file's name stands for, or empty.
  bool has_byte_fallback = false;        // Whether Unigram spells an unknown character with tokens for bytes.
  bool prepends_by_normalizing = false;  // If true, a normalized added token matches only after a space.
  // What the file's own library hard-codes, as defaults for the members of tokenizer_config.json.
  Json settings = json_object();
  std::optional<std::string> unknown_chat_format;  // The version of a Mistral tokenizer that gets no chat template.
  bool follows_remote_code = false;  // Whether the reader knows the code that tokenizer_config.json's auto_map names.
};

// Reads tokenizer.json, or else the first file of another kind that the folder has. `has_tokenizer` must be true of the
// request's files. `settings` is tokenizer_config.json, and `class_name` names the tokenizer's class.
VocabularyFile read_vocabulary(const FolderRequest& request, const Config& settings, std::string_view class_name);

// Of the ids that have the same text, leaves a token only at the last, as the tokenizers library does with a list. An
// added token wins over that rule.
void keep_last_of_repeats(Tokenizer& tokenizer);

// Returns the tokens of a pair as llama.cpp builds it, in the form of `read.pair`. `separator` may be empty.
std::vector<std::string> pair_of(const VocabularyFile& read, std::string_view separator);

}  // namespace ferry::tokenizers
