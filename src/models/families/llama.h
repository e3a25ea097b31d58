// What Mistral shares with the later models that llama.cpp runs as "mistral3".
#pragma once

#include "models/weights.h"

namespace ferry::models::llama {

inline constexpr std::string_view kMistralDefaults = R"({"hidden_size": 4096, "intermediate_size": 14336,
    "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-6, "vocab_size": 32000, "sliding_window": 4096, "bos_token_id": 1, "eos_token_id": 2})";

void mistral_weights(const Module& model);

}  // namespace ferry::models::llama
