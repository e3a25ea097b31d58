// Chooses among the files of a folder that hold a vocabulary.
#pragma once

#include "tokenizers/vocabulary_file.h"

namespace ferry::tokenizers {

// Reads tokenizer.json, or else the first file of another kind that the folder has. `has_tokenizer` must be true of the
// request's files. `settings` is tokenizer_config.json, and `class_name` names the tokenizer's class.
VocabularyFile read_vocabulary(const FolderRequest& request, const Config& settings, std::string_view class_name);

}  // namespace ferry::tokenizers
