// The tokenizer that was saved with an adapter. Training may have added tokens, chosen another EOS or padding token, or
// set a chat template, and the merged model has to follow all of that.
#pragma once

#include "io/config_file.h"
#include "models/lora/lora.h"

namespace ferry::lora {

// Sets the key wherever a model's config has it, and otherwise in the config of its language model.
void set_in_config(Json& config, std::string_view key, const Json& value);

struct TokenizerMerge {
  std::span<const Attachment> base;
  std::span<const Attachment> adapter;
  uint64_t vocabulary_size;  // The rows of the merged embedding.
  bool needs_padding;        // A classifier finds the end of each text by the padding token's id.
};

// The base's files, with the adapter's tokenizer files and generation config in place of its own. The ids of the
// special tokens are brought into line with that tokenizer, in the generation config and in `config`.
std::vector<Attachment> merge_tokenizers(const TokenizerMerge& merge, Json& config, const MergeOptions& options);

}  // namespace ferry::lora
