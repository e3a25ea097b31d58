// SentencePiece's tokenizer.model.
#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

// Empty if the file is of another kind, as Llama 3's of that name is. Throws FormatError if it is damaged.
std::optional<Tokenizer> read_pieces(const Source& file, const FolderRequest& request);

// A model of the first `count` tokens. Empty if it has no unknown token, which SentencePiece demands.
std::optional<std::string> pieces_file(const Tokenizer& tokenizer, size_t count);

// 10 for "<0x0A>".
std::optional<uint8_t> byte_of(std::string_view token);

// For each byte, the token that stands for it: its own, or else that character. Gemma's tab is such a one.
std::array<std::optional<uint32_t>, 256> byte_tokens(const Tokenizer& tokenizer);

// "[PAD7]", as llama.cpp's converter names an id that has no token.
std::string filler_for(size_t id);

}  // namespace ferry::tokenizers
