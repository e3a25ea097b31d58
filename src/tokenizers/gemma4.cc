#include "tokenizers/gemma4.h"

namespace ferry::tokenizers {
namespace {

// The list is that of llama.cpp's converter.
constexpr std::string_view kGemma4Markers[] = {"<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
                                               "<|tool_response>", "<tool_response|>", "<|\"|>"};

}  // namespace

void show_gemma4_markers(Tokenizer& tokenizer) {
  for (const std::string_view marker : kGemma4Markers) {
    const std::optional<uint32_t> id = tokenizer.find(marker);
    if (!id) continue;
    Token& token = tokenizer.tokens[*id];
    if (token.type == TokenType::kUserDefined) token.flags |= kNotSpecial;
    if (token.type == TokenType::kControl) token.type = TokenType::kUserDefined;
  }
}

void hide_gemma4_markers(Tokenizer& tokenizer) {
  for (const std::string_view marker : kGemma4Markers) {
    const std::optional<uint32_t> id = tokenizer.find(marker);
    if (id && tokenizer.tokens[*id].type == TokenType::kUserDefined) tokenizer.tokens[*id].type = TokenType::kControl;
  }
}

}  // namespace ferry::tokenizers
