// The mixture of experts that Qwen2-MoE and its successors have in place of a layer's MLP.
#pragma once

#include "models/decoder.h"

namespace ferry::models::qwen {

inline constexpr Alias kNumExperts{"num_local_experts", "num_experts"};

// Maps the number and the size of the routed experts, and intermediate_size, which is optional since no layer uses it.
void routed_expert_sizes(Keys& keys);
// Is `decoder_sizes` for a model whose layers have routed experts.
void sparse_decoder_sizes(Keys& keys);
void shared_expert_size(Keys& keys);
// Refuses a model that has layers without experts, or whose norm_topk_prob differs from llama.cpp's `normalizes`.
void routing(Keys& keys, bool normalizes);

// Adds all weights of a layer but those of its "mlp.".
void norms_and_attention(const Module& layer, const Attention& options);
// Each of these two takes a layer's "mlp.".
void routed_experts(const Module& mlp, const Experts& options = {});
void shared_expert(const Module& mlp);

}  // namespace ferry::models::qwen
