#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

inline constexpr std::string_view kTemplateFile = "chat_template.jinja";
inline constexpr std::string_view kProcessorTemplateFile = "chat_template.json";

// Reads the .jinja files, then tokenizer_config.json (`settings`), then chat_template.json, and stops after the first
// of these that has a default template.
std::vector<ChatTemplate> read_templates(const FolderRequest& request, const Config& settings);

std::vector<ChatTemplate> read_templates(const Metadata& metadata);
void write_templates(std::span<const ChatTemplate> templates, Metadata& metadata);

}  // namespace ferry::tokenizers
