// transformers and llama.cpp's converter treat some tokenizers by the type of their model, and not by their files.
#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

struct Conventions {
  std::string_view model_type = {};  // The start of config.json's model_type.
  // The name that llama.cpp's converter gives to the pre-tokenizer. It is used if its patterns are the tokenizer's.
  std::string_view pre_tokenizer = {};
  bool ignores_class = false;  // Whether transformers runs tokenizer.json, whatever tokenizer class the folder names.
  bool keeps_merges = false;   // Whether SentencePiece's tokens go into GGUF with their merges. See gemma4.h.
  // Whether the released byte-level tokenizers have tokens with lstrip or rstrip, which llama.cpp ignores.
  bool strips_spaces = false;
};

std::string model_type_of(const FolderRequest& request);
// Returns the defaults for a type of model that has no conventions.
Conventions conventions_of(const FolderRequest& request);

}  // namespace ferry::tokenizers
