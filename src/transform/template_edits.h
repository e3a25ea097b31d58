// --chat-template: reads a model's new chat templates, and puts them in place of the old ones.
#pragma once

#include <span>

#include "io/place.h"
#include "plan/options.h"
#include "tokenizers/tokenizer.h"

namespace ferry {

using ChatTemplates = std::vector<tokenizers::ChatTemplate>;

// Reads a Jinja template, a config that has a "chat_template", that member's value alone, or a model's folder.
ChatTemplates read_template_files(const Place& place, const Limits& limits);

// Throws FormatError unless the templates, which come from `where`, are some that a model can take.
void check_templates(const ChatTemplates& templates, const std::string& where, const StageOptions& options);

// Removes from `metadata` the templates that the new ones supersede, and appends the edits that set the new ones.
void replace_template_keys(const ChatTemplates& templates, Metadata& metadata, std::vector<MetadataEdit>& edits);

// Returns the edit that makes the list of named templates true to the keys `after`. Unless `are_replaced` is set, the
// list is left alone if the same templates were there `before`.
std::optional<MetadataEdit> relisted_templates(const Metadata& before, const Metadata& after, bool are_replaced);

// Replaces the templates in a Hugging Face folder's files, wherever some version of transformers looks for them.
void replace_template_files(const ChatTemplates& templates, std::vector<Attachment>& files, const Limits& limits);

}  // namespace ferry
