// The two forms of BPE's rules: a ranked list of pairs, or a score for each token that a merge can produce.
#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

// Returns the merges whose left token, right token or result is not in the vocabulary. llama.cpp accepts such merges,
// but the tokenizers library refuses them.
std::vector<std::string> invalid_merges(const Tokenizer& tokenizer);

// Returns the invalid merges whose left and right tokens are in the vocabulary, but whose result is not. Only these can
// take effect in llama.cpp, which then falls back to bytes.
std::vector<std::string> merges_without_result(const Tokenizer& tokenizer, std::span<const std::string> invalid);

// Counts the normal tokens that BPE does not produce from their own characters. Only these depend on "ignore_merges".
size_t count_unreachable_tokens(const Tokenizer& tokenizer);

// Whether any merge has one of `tokens` as its left token, its right token or its result.
bool merges_use(const Tokenizer& tokenizer, std::span<const Token> tokens);

// Sets SentencePiece's scores. A token's score is minus the rank of the first merge that produces it.
void set_scores_from_merges(Tokenizer& tokenizer);

// Returns the tokens that no merge produced, but that SentencePiece's algorithm would build from two other tokens.
std::vector<std::string> made_by_scores_alone(std::span<const Token> tokens);

struct Merge {
  float rank;
  std::string_view left;
  std::string_view right;
};

// Returns every way to join two tokens into a third, with the best score first. Among equal scores, longer parts come
// first, as in transformers. If all scores are equal, the file has lost them, and the ids give the order instead.
std::vector<Merge> merges_from_scores(std::span<const Token> tokens);

// Whether the scores of `pieces` order the merges as those of `json` do. A tokenizer.json that transformers 5 saved may
// order them differently from its tokenizer.model, for example for runs of spaces.
bool merge_alike(const Tokenizer& pieces, const Tokenizer& json);

}  // namespace ferry::tokenizers
