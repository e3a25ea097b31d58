// An added token's flags say where it matches and which spaces it swallows. GGUF has no key for them, so llama.cpp
// matches a token anywhere and keeps the spaces around it. Its one exception is a model whose general.name contains
// "phi-3" or "phi3". It then applies rstrip to all added tokens but <unk>, <s> and <|endoftext|>, and does not load a
// vocabulary that lacks one of these three or </s>.
#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

// The tokens that llama.cpp needs of a model that is named for Phi-3.
inline constexpr std::string_view kPhi3Tokens[] = {"<unk>", "<s>", "<|endoftext|>", "</s>"};

// Whether a model's name has "phi-3" or "phi3" in it, in any case.
bool says_phi3(std::string_view name);

// Calls `inexact` if llama.cpp would not follow a token's flags. `matter` has the flags that change this tokenizer's
// results.
void check_token_flags(const Tokenizer& tokenizer, int matter, const Leniency& leniency);

// Changes general.name if it would make llama.cpp strip spaces wrongly, or fail to strip them.
void fit_name_to_flags(const Tokenizer& tokenizer, Metadata& metadata);

// Sets the flags that llama.cpp derives from general.name.
void take_flags_from_name(const Metadata& metadata, Tokenizer& tokenizer);

}  // namespace ferry::tokenizers
