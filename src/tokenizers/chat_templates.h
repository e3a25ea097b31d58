#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

// A GGUF's main template. Each other one has this key, a dot and its name, and those names are listed.
inline constexpr std::string_view kTemplateKey = "tokenizer.chat_template";
inline constexpr std::string_view kTemplateNamesKey = "tokenizer.chat_templates";

inline constexpr std::string_view kTemplateFile = "chat_template.jinja";
inline constexpr std::string_view kProcessorTemplateFile = "chat_template.json";

// Reads the .jinja files, then tokenizer_config.json (`settings`), then chat_template.json, and stops after the first
// of these that has a default template.
std::vector<ChatTemplate> read_templates(const FolderRequest& request, const Config& settings);

// Returns the value of a config's "chat_template".
Json templates_json(std::span<const ChatTemplate> templates);

std::vector<ChatTemplate> read_templates(const Metadata& metadata);
void write_templates(std::span<const ChatTemplate> templates, Metadata& metadata);

}  // namespace ferry::tokenizers
