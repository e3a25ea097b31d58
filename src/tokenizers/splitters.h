// How byte-level BPE cuts text into words. GGUF names one of the ways that llama.cpp has built in, and tokenizer.json
// spells it out.
#pragma once

#include <vector>

#include "base/json.h"

namespace ferry::tokenizers {

struct Splitter {
  std::vector<std::string_view> names;  // llama.cpp has several for some. The first is written.
  std::vector<std::string> patterns;    // Each cuts what the one before left.
  bool takes_whole_words = false;       // A word that is a token is not merged up from its bytes.
  bool adds_bos = false;                // If the file does not say.
  bool composes = false;                // Its models normalize text to NFC first, which llama.cpp leaves out.
};

// Null if there is none.
const Splitter* find_splitter(std::string_view name);
const Splitter* recognize_splitter(const Json* pre_tokenizer);
// The one with the same patterns, and the other answer to `takes_whole_words`.
const Splitter* twin_of(const Splitter& splitter);

Json pre_tokenizer_of(const Splitter& splitter);

// "llama-bpe, qwen2, ..."
std::string splitter_names();

// The steps of a normalizer, a pre-tokenizer, a post-processor or a decoder, with sequences flattened. It may be null.
std::vector<const Json*> steps_of(const Json* stage);
// In lower case.
inline std::string type_of(const Json* step) { return text_of(step->find("type")); }

}  // namespace ferry::tokenizers
