#pragma once

#include "models/native/native.h"

namespace ferry::models::native {

// Returns the config.json for a params.json. `tensors` have their stored names, and give the sizes that Meta's
// params.json leaves to a formula or to the tokenizer. `is_tied` tells whether the head is the embedding.
Json config_from_params(const Config& params, const TensorList& tensors, bool is_tied, const Leniency& leniency);

// Whether the params are those of Llama 4.
bool is_llama4(const Config& params);
uint64_t head_dim_of(const Config& params);
uint64_t kv_heads_of(const Config& params);
// Returns a count that must be present and above 0.
uint64_t size_in(const Config& params, std::string_view key);

}  // namespace ferry::models::native
