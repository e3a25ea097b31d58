// The conventions of llama.cpp that the reader and the writer of GGUF models share.
#pragma once

#include "models/model.h"

namespace ferry::models {

inline constexpr const char* kWindowKey = "attention.sliding_window";
inline constexpr const char* kWindowPatternKey = "attention.sliding_window_pattern";
inline constexpr const char* kCausalKey = "attention.causal";
// tensorferry's own key, which tells apart families that share an architecture, such as Mistral and Llama.
inline constexpr const char* kFamilyKey = "general.tensorferry.model_type";
// These keys must equal head_dim, like attention.key_length.
inline constexpr const char* kHeadDimKeys[] = {"attention.value_length", "rope.dimension_count"};

// Convert between a weight's tensors in transformers' layout and its single tensor in GGUF.
Tensor to_gguf_layout(const Parameter& parameter, const Hyperparameters& hparams);
std::vector<Tensor> from_gguf_layout(const Tensor& tensor, GgufLayout layout, const Hyperparameters& hparams);

// In a model that is not causal, transformers applies the sliding window in both directions, but llama.cpp applies it
// only to earlier tokens. Calls `inexact` if this affects the model.
void check_window_direction(const Hyperparameters& hparams, const Context& context);

// Returns the query_pre_attn_scalar that llama.cpp will use, since GGUF has no key for it, or 0 if the family has none.
float llama_cpp_query_scalar(const Recipe& recipe, const Hyperparameters& hparams);

}  // namespace ferry::models
