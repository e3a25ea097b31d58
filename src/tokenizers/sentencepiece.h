// SentencePiece's tokenizer.model.
#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

// Returns nothing if the file is not a SentencePiece model, as Llama 3's tokenizer.model is not. Throws FormatError if
// the file is damaged.
std::optional<Tokenizer> read_sentencepiece(const Source& file, const FolderRequest& request);

// Serializes the first `count` tokens. Returns nothing if they lack the unknown token, which SentencePiece requires.
std::optional<std::string> sentencepiece_file(const Tokenizer& tokenizer, size_t count);

// Returns the byte that a byte token stands for, such as 10 for "<0x0A>".
std::optional<uint8_t> byte_of(std::string_view token);

// Returns each byte's token: its "<0x..>" token, or else the token that is just that character, as for Gemma's tab.
std::array<std::optional<uint32_t>, 256> byte_tokens(const Tokenizer& tokenizer);

// Returns the name that llama.cpp's converter gives to an id that has no token, such as "[PAD7]".
std::string placeholder_token(size_t id);

}  // namespace ferry::tokenizers
