// BERT's WordPiece, which GGUF calls "bert". A folder marks the pieces that continue a word with "##". GGUF instead
// marks the pieces that start a word, with U+2581.
#pragma once

#include "tokenizers/vocabulary_file.h"

namespace ferry::tokenizers {

inline constexpr std::string_view kContinuationMark = "##";

// Reads vocab.txt, in which a token's id is the number of its line.
VocabularyFile read_wordpieces(const Source& file, const FolderRequest& request);
// Returns vocab.txt, or nothing if one of the tokens cannot be a line.
std::optional<std::string> wordpieces_file(std::span<const Token> tokens);

// Finds out how the tokenizer normalizes, and calls `inexact` for whatever llama.cpp does otherwise. `class_settings`
// is tokenizer_config.json if the tokenizer's class builds the normalizer from it, and null if tokenizer.json counts.
void settle_wordpiece(Tokenizer& tokenizer, const Config* class_settings, const Leniency& leniency);

// Tells from the tokens whether the original tokenizer lower-cased and stripped accents, for a GGUF that does not say.
void guess_normalizer(Tokenizer& tokenizer);

// Returns the stages of BERT's tokenizer.json, as pipeline.h describes them.
Json wordpiece_stages(const Tokenizer& tokenizer);

// Convert a token from the folder's spelling to GGUF's, and back.
void mark_word_start(Token& token);
void mark_continuation(Token& token);

}  // namespace ferry::tokenizers
