// A pre-tokenizer splits text into words before byte-level BPE runs. tokenizer.json spells out its regular expressions,
// while GGUF only names one of those that llama.cpp has built in.
#pragma once

#include <vector>

#include "base/fail.h"
#include "base/json.h"

namespace ferry::tokenizers {

struct PreTokenizer {
  std::vector<std::string_view> names;  // llama.cpp's names for this pre-tokenizer. A new GGUF gets the first.
  std::vector<std::string> patterns;    // Each pattern splits the words that the one before it produced.
  bool ignore_merges = false;           // Whether a word that is in the vocabulary becomes that token without BPE.
  bool add_bos_token = false;           // llama.cpp's default, if the GGUF lacks the key.
  bool uses_nfc = false;                // Whether its models normalize text to NFC first, which llama.cpp skips.
  bool models_ignore_merges = false;    // Whether its models set ignore_merges, although llama.cpp does not.
};

// Look up a pre-tokenizer by llama.cpp's name, by its entry in tokenizer.json, or by tiktoken's single pattern. All
// return null for an unknown one. `uses_nfc` chooses between two that have the same patterns.
const PreTokenizer* find_pre_tokenizer(std::string_view name);
const PreTokenizer* recognize_pre_tokenizer(const Json* pre_tokenizer, bool uses_nfc);
const PreTokenizer* recognize_pattern(std::string pattern);
// Returns the pre-tokenizer that has the same patterns and the opposite `ignore_merges`, or null.
const PreTokenizer* with_opposite_ignore_merges(const PreTokenizer& pre_tokenizer);

Json pre_tokenizer_json(const PreTokenizer& pre_tokenizer);
// Returns the stages of a tokenizer.json that has this pre-tokenizer, as pipeline.h describes them.
Json byte_level_stages(const PreTokenizer& pre_tokenizer, bool ignore_merges);

// Returns the name of the pre-tokenizer that a byte-level tokenizer class of transformers has built in, or "".
std::string_view pre_tokenizer_of_class(std::string_view class_name);

// Returns the known names for a message: "llama-bpe, qwen2, ...".
std::string pre_tokenizer_names();
// Throws UnsupportedError for a file whose pre-tokenizer, which the message calls `what`, is unknown.
[[noreturn]] void refuse_pre_tokenizer(const Source& file, std::string_view what);

// Returns the steps of a normalizer, pre-tokenizer or post-processor, with sequences flattened. `stage` may be null.
std::vector<const Json*> steps_of(const Json* stage);
// Returns a step's "type" in lower case.
inline std::string type_of(const Json* step) { return text_of(step->find("type")); }
// Returns the pattern of a Replace or Split step if it is of this `kind`, "String" or "Regex", and otherwise "".
std::string pattern_in(const Json* step, std::string_view kind);
// Whether a step turns spaces into U+2581, and whether it puts one before the text.
bool marks_spaces(const Json* step);
bool add_space_prefix(const Json* step);
// Calls `inexact` if there are any `types`, which name steps of tokenizer.json that llama.cpp would not apply.
void report_left_out_steps(const std::vector<std::string>& types, const Leniency& leniency);

}  // namespace ferry::tokenizers
