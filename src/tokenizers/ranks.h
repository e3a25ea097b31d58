// tiktoken's form of byte-level BPE, which tiktoken's own files and Mistral's tekken.json share. It has no list of
// merges: each token has a rank, and the two neighbours that join into the token of the lowest rank are merged first.
#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

struct RankedToken {
  uint32_t rank;
  std::string text;  // In GPT-2's spelling of bytes, which tokenizer.json and GGUF use.
};

// Returns nothing unless `base64` encodes at least one byte and `rank` is a decimal number.
std::optional<RankedToken> ranked_token(std::string_view base64, std::string_view rank);

// Builds a tokenizer in which a token's id is `first_id` plus its rank. Throws FormatError unless the ranks count up
// from 0, the tokens differ and include every byte, and the embedding has a row for each.
Tokenizer tokenizer_from_ranks(std::vector<RankedToken> ranked, uint32_t first_id, std::string_view pre_tokenizer,
                               const Source& file, const FolderRequest& request);

// Returns the merges that make BPE give tiktoken's result, if the ids of the normal tokens are their ranks.
std::vector<std::string> merges_from_ranks(std::span<const Token> tokens);

}  // namespace ferry::tokenizers
