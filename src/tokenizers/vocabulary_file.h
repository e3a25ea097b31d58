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
  Json post_processor;
  bool prepends_by_normalizing = false;  // If true, a normalized added token matches only after a space.
  // What the file's own library hard-codes, as defaults for the members of tokenizer_config.json.
  Json settings = json_object();
  std::optional<std::string> unknown_chat_format;  // The version of a Mistral tokenizer that gets no chat template.
  bool follows_remote_code = false;  // Whether the reader knows the code that tokenizer_config.json's auto_map names.
};

}  // namespace ferry::tokenizers
