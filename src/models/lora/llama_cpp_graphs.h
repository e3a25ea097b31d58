// llama.cpp loads an adapter for any tensor of its base, but applies it only where the model's graph calls
// build_lora_mm, build_lora_mm_id or build_inp_embd. This file knows where build 9222 does not.
#pragma once

#include "models/model.h"

namespace ferry::lora {

// Returns what llama.cpp does instead of applying an adapter to the model's tensor `name`, or "" if it applies it. The
// text continues with the tensor's name.
std::string_view obstacle_in_llama_cpp(const models::Model& model, std::string_view name);

}  // namespace ferry::lora
