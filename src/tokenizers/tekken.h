// tekken.json, the file of Mistral's library mistral-common.
#pragma once

#include "tokenizers/vocabulary_file.h"

namespace ferry::tokenizers {

VocabularyFile read_tekken(const Source& file, const FolderRequest& request);

// mistral-common has no chat templates, since a tokenizer's version, such as "v7", selects a format in its code.
// This function gives `read` that format, without its tool calls, as a template, or notes that the version is unknown.
void add_mistral_template(std::string_view version, VocabularyFile& read);

}  // namespace ferry::tokenizers
