// tiktoken's file of ranks, which Meta names tokenizer.model and Moonshot names tiktoken.model.
#pragma once

#include "tokenizers/vocabulary_file.h"

namespace ferry::tokenizers {

// Whether the file starts with a token and its rank.
bool is_tiktoken(const Source& file);

// `settings` is tokenizer_config.json. Throws UnsupportedError if the pattern is neither a known publisher's nor named
// by the user.
VocabularyFile read_tiktoken(const Source& file, const Config& settings, const FolderRequest& request);

}  // namespace ferry::tokenizers
