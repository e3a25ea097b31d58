// `Tokenizer::pipeline` holds what a folder says about its tokenizer and GGUF's standard keys cannot express. It is
// stored as JSON under tokenizer.tensorferry.pipeline, so that a folder made from the GGUF tokenizes like the original
// folder, and not merely like llama.cpp.
#pragma once

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

// The members of the pipeline that are copied from tokenizer.json: the three stages, and ignore_merges. A pipeline has
// all four or none.
inline constexpr std::string_view kStages[] = {"normalizer", "pre_tokenizer", "decoder"};
inline constexpr std::string_view kIgnoreMergesKey = "ignore_merges";
// The members that are copied from the model in tokenizer.json, for Unigram and for WordPiece.
inline constexpr std::string_view kByteFallbackKey = "byte_fallback";
inline constexpr std::string_view kLongestWordKey = "max_input_chars_per_word";
// The pipeline has a post-processor only if GGUF's add_bos_token and add_eos_token do not describe it.
inline constexpr std::string_view kPostProcessor = "post_processor";

// Copy the settings that matter from tokenizer_config.json into the pipeline, and back.
void keep_settings(const Config& settings, Tokenizer& tokenizer);
void restore_settings(const Tokenizer& tokenizer, Json& settings);

// Returns the pipeline and the tokens' flags as JSON, or nothing if both are empty.
std::optional<std::string> pipeline_text(const Tokenizer& tokenizer);
// Adopts a stored pipeline, unless a key that it depends on, such as the pre-tokenizer, has changed since.
void take_pipeline(const Config& pipeline, Tokenizer& tokenizer);

}  // namespace ferry::tokenizers
