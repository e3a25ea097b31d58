#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

// Gives a byte-level tokenizer the pre-tokenizer's name that goes into GGUF. The vocabulary's file has proposed one,
// but the tokenizer's class, the model's type and ignore_merges have a say too. Calls `inexact` if they disagree.
// `settings` is tokenizer_config.json.
void settle_pre_tokenizer(Tokenizer& tokenizer, std::string_view class_name, const Config& settings,
                          const FolderRequest& request);

}  // namespace ferry::tokenizers
