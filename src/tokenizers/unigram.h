// SentencePiece's Unigram, which GGUF calls "t5". llama.cpp runs it as SentencePiece does: it applies the character
// map, removes extra spaces and adds one in front, and then finds the tokens with the highest sum of scores.
#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

// Moves the character map out of the normalizer in the pipeline, since GGUF has a key for it.
void take_character_map(Tokenizer& tokenizer, const Source& file);

// Expresses the normalizer and the pre-tokenizer in the pipeline, if it has them, through SentencePiece's settings.
// Calls `inexact` for whatever llama.cpp does otherwise. `class_splits` tells whether the tokenizer's class splits text
// at all whitespace and puts a space before each word, as those of T5 and XLM-RoBERTa do.
void settle_unigram(Tokenizer& tokenizer, bool class_splits, const Leniency& leniency);

// Returns the stages for tokenizer.json, as pipeline.h describes them, with the character map in the normalizer.
Json unigram_stages(const Tokenizer& tokenizer);

// The functions below are in character_map.cc, which describes the layout. An empty map changes no character.

// Whether every lookup stays inside the map. The other two functions require this.
bool is_valid_character_map(std::string_view map);
bool maps_newline_to_space(std::string_view map);
// Returns a map that also turns each whitespace character into a space.
std::string with_whitespace_as_spaces(std::string_view map);

}  // namespace ferry::tokenizers
