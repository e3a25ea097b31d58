// What reading and writing a GGUF model both have to know.
#pragma once

#include "models/model.h"

namespace ferry::recipes {

inline constexpr const char* kWindowKey = "attention.sliding_window";
inline constexpr const char* kPeriodKey = "attention.sliding_window_pattern";
inline constexpr const char* kCausalKey = "attention.causal";
// Ours, for a family that is not the first of its architecture.
inline constexpr const char* kFamilyKey = "general.tensorferry.model_type";
// Each is the head size too.
inline constexpr const char* kHeadSizeKeys[] = {"attention.value_length", "rope.dimension_count"};

// The slot's one tensor in GGUF, and its tensors from that.
Tensor to_gguf_layout(const Slot& slot, const Settings& settings);
std::vector<Tensor> from_gguf_layout(const Tensor& tensor, Layout layout, const Settings& settings);

// In a model that is not causal, transformers has a window reach both ways, and llama.cpp bounds only the past.
// Calls `inexact` if that makes a difference.
void check_window_direction(const Settings& settings, const Context& context);

// GGUF has no key for it. 0 if the family has none.
float llama_cpp_query_scalar(const Recipe& recipe, const Settings& settings);

}  // namespace ferry::recipes
