// The parts of Gemma that EmbeddingGemma shares.
#pragma once

#include "models/decoder.h"

namespace ferry::models::gemma {

inline constexpr std::string_view kBidirectional = "use_bidirectional_attention";
inline constexpr uint64_t kGemma3Period = 6;  // By default, every sixth layer has full attention.
inline constexpr std::string_view kGemma3Defaults =
    R"({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-6, "vocab_size": 262208, "tie_word_embeddings": true, "sliding_window": 4096,
    "query_pre_attn_scalar": 256, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
    "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0})";

void gelu_activation(Keys& keys);
// Attention scores are divided by the square root of query_pre_attn_scalar, for which GGUF has no key. llama.cpp takes
// head_dim, except in a 27B model, which it recognizes by the number of layers.
void query_scalar(Keys& keys, uint64_t layers_of_27b = 0);
// Gemma 3 has one RoPE for its sliding layers, and another for the rest. The first function returns its base.
float local_rope_base(Keys& keys);
void global_rope(Keys& keys, float local_base);

// Adds all weights but the head.
void body_weights(const Module& model, bool has_head_norms);

}  // namespace ferry::models::gemma
