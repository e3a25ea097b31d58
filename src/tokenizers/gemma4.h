// GGUF's tokenizer model "gemma4" has SentencePiece's tokens, with U+2581 for a space and "<0x..>" for a byte, but
// joins them by a list of merges, as tokenizer.json does. llama.cpp always puts its BOS before a text.
#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

// llama.cpp prints no control token, but its chat parser has to see those that mark thoughts and tool calls. So GGUF
// has these special tokens as user-defined ones. The two functions change their types to GGUF's, and back.
void show_gemma4_markers(Tokenizer& tokenizer);
void hide_gemma4_markers(Tokenizer& tokenizer);

}  // namespace ferry::tokenizers
