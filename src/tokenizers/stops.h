// The tokens that end generation. generation_config.json lists any number of them. GGUF has three keys, for the EOS,
// the end of a turn and the end of a message, and llama.cpp also stops at the tokens whose text it knows.
#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

// The roles in GGUF's two keys for further stops.
inline constexpr std::string_view kStopRoles[] = {"eot", "eom"};

// Returns the ids for those keys. Calls `inexact` if llama.cpp would still not stop at one of `other_eos_ids`.
std::vector<uint32_t> stops_to_list(const Tokenizer& tokenizer, const Leniency& leniency);

// Returns the tokens at which llama.cpp stops because of their text.
std::vector<uint32_t> stops_by_text(const Tokenizer& tokenizer);

}  // namespace ferry::tokenizers
