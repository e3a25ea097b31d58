// tekken.json, the file of Mistral's library mistral-common.
#pragma once

#include "tokenizers/vocabulary_file.h"

namespace ferry::tokenizers {

VocabularyFile read_tekken(const Source& file, const FolderRequest& request);

// mistral-common has no chat templates, since a tokenizer's version, such as "v7", selects a format in its code.
// Returns that format, without its tool calls, as a template. The list is empty for an unknown version.
std::vector<ChatTemplate> mistral_templates(std::string_view version);

}  // namespace ferry::tokenizers
