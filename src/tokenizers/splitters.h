// A pre-tokenizer splits text into words before byte-level BPE runs. tokenizer.json spells out its regular expressions,
// while GGUF only names one of those that llama.cpp has built in.
#pragma once

#include <vector>

#include "base/json.h"

namespace ferry::tokenizers {

struct Splitter {
  std::vector<std::string_view> names;  // llama.cpp's names for this pre-tokenizer. A new GGUF gets the first.
  std::vector<std::string> patterns;    // Each pattern splits the words that the one before it produced.
  bool takes_whole_words = false;       // Whether a word that is in the vocabulary becomes that token without BPE.
  bool adds_bos = false;                // llama.cpp's default, if the GGUF lacks the key.
  bool composes = false;                // Whether its models normalize text to NFC first, which llama.cpp skips.
};

// Look up a pre-tokenizer by llama.cpp's name, or by its entry in tokenizer.json. Both return null for an unknown one.
const Splitter* find_splitter(std::string_view name);
const Splitter* recognize_splitter(const Json* pre_tokenizer);
// Returns the pre-tokenizer that has the same patterns and the opposite `ignore_merges`, or null.
const Splitter* twin_of(const Splitter& splitter);

Json pre_tokenizer_of(const Splitter& splitter);

// Returns the known names for a message: "llama-bpe, qwen2, ...".
std::string splitter_names();

// Returns the steps of a normalizer, pre-tokenizer or post-processor, with sequences flattened. `stage` may be null.
std::vector<const Json*> steps_of(const Json* stage);
// Returns a step's "type" in lower case.
inline std::string type_of(const Json* step) { return text_of(step->find("type")); }

}  // namespace ferry::tokenizers
