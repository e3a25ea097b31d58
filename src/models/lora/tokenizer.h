// The tokenizer that was saved with an adapter. Training may have added tokens, chosen another EOS or padding token, or
// set a chat template, and the merged model has to follow all of that.
#pragma once

#include "io/config_file.h"
#include "models/lora/lora.h"

namespace ferry::lora {

// Sets a key in a model's text_config if it has one, and otherwise at the top level. A flag, or a key that the top
// level already has, is set in both places.
void set_in_config(Json& config, std::string_view key, const Json& value);

// Calls `inexact` if the merged model would keep the base's tokenizer, though that has fewer ids than the grown
// embedding's `rows`.
void check_has_tokens(std::span<const Attachment> base, std::span<const Attachment> adapter, uint64_t rows,
                      const MergeOptions& options);

struct TokenizerMerge {
  std::span<const Attachment> base;
  std::span<const Attachment> adapter;
  uint64_t vocabulary_size;  // The rows of the merged embedding.
  bool needs_padding;        // True for a classifier, which finds the end of each text by the padding token's id.
};

// Returns the base's files, with the adapter's tokenizer files and generation config in place of the base's. Updates
// the ids of the special tokens, in the generation config and in `config`, to match the resulting tokenizer.
std::vector<Attachment> merge_tokenizers(const TokenizerMerge& merge, Json& config, const MergeOptions& options);

}  // namespace ferry::lora
