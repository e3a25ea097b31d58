// Applies one of llama-quantize's mixes to the tensors of a model.
#pragma once

#include <span>

#include "targets/gguf/llama_rules.h"
#include "tensorferry/archive.h"

namespace ferry::llama_quantize {

// Returns the role that a tensor's name implies. A fused attention matrix, such as attn_qkv, gets Role::kValue.
Role role_of(std::string_view name);

bool is_head_or_embedding(std::string_view name);

// Whether the model has no output.weight, so that its embedding is also its head.
bool has_tied_head(std::span<const Tensor> tensors);

// Sets `types[i]` for each index i in `chosen`. `tensors` are all of the model's, in the file's order. Some rules
// depend on a tensor's position among those of its role, and like llama-quantize this counts only the chosen tensors.
void apply_mix(const Mix& mix, const Metadata& metadata, std::span<const Tensor> tensors,
               std::span<const size_t> chosen, bool has_importance, std::span<std::optional<Encoding>> types);

}  // namespace ferry::llama_quantize
