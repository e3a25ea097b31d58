// A reranker joins a query and a document into one text. sentence-transformers does so with a chat template, in Jinja,
// which gets a message for each of the roles "system" (the prompt), "query" and "document". llama.cpp takes a plain
// text with a mark for the query and another for the document. These functions convert between the two.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ferry::models {

// Whether a chat template mentions the roles of a pair.
bool takes_pairs(std::string_view chat_template);

// Renders a chat template, with llama.cpp's marks as the query and the document. Returns nothing if the template does
// more than set and print variables, strings and the messages' contents, or if it leaves out one of the two.
std::optional<std::string> rerank_template_from(std::string_view chat_template, std::string_view prompt);

std::string chat_template_from(std::string_view rerank_template);

}  // namespace ferry::models
