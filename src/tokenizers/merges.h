// BPE says what to merge in two ways: as a list of pairs, or as a score for each token that a merge may make.
#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

// Those that do not join two tokens into a third, in order. llama.cpp bears them, and the tokenizers library does not.
std::vector<std::string> stray_merges(const Tokenizer& tokenizer);

// Those of the stray merges that join two tokens. Only these can take effect in llama.cpp, which then falls back to
// bytes.
std::vector<std::string> merges_into_nothing(const Tokenizer& tokenizer, std::span<const std::string> strays);

// Whether each ordinary token comes of merging its own characters. If so, "ignore_merges" changes nothing.
bool merges_reach_every_token(const Tokenizer& tokenizer);

// Whether a merge makes or takes one of these.
bool merges_use(const Tokenizer& tokenizer, std::span<const Token> tokens);

// SentencePiece merges the pair whose result has the highest score, so a token's is minus the rank of its first merge.
void turn_merges_into_scores(Tokenizer& tokenizer);

// Those that SentencePiece can make of two others, and that the list of merges did not.
std::vector<std::string> made_by_scores_alone(std::span<const Token> tokens);

struct Merge {
  float rank;
  std::string_view left;
  std::string_view right;
};

// Every way to join two tokens into a third, the best score first. Among equals, the longer parts come first, as
// transformers has them. A file whose scores are all the same has lost them, and its ids are the best guess.
std::vector<Merge> merges_from_scores(std::span<const Token> tokens);

}  // namespace ferry::tokenizers
