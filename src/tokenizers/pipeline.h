// `Tokenizer::pipeline`: what a folder says of its tokenizer and GGUF's own keys cannot. It travels as JSON under a key
// of ours, so that the way back gives the original's ids and not only llama.cpp's.
#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

// Its members that are tokenizer.json's. It has all of these or none.
inline constexpr std::string_view kStages[] = {"normalizer", "pre_tokenizer", "decoder"};
inline constexpr std::string_view kWholeWordsKey = "ignore_merges";
// It has this one only if GGUF's add_bos_token and add_eos_token do not say the same.
inline constexpr std::string_view kPostProcessor = "post_processor";

// From and to tokenizer_config.json.
void keep_settings(const Config& settings, Tokenizer& tokenizer);
void restore_settings(const Tokenizer& tokenizer, Json& settings);

// With the flags of the tokens. Empty if there is nothing to say.
std::optional<std::string> pipeline_text(const Tokenizer& tokenizer);
// One that was written for another splitter or another leading space is out of date, and ignored.
void take_pipeline(const Config& pipeline, Tokenizer& tokenizer);

}  // namespace ferry::tokenizers
