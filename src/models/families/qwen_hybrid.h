// What Qwen3-Next and Qwen3.5 share. Most of their layers have a gated delta net, which is a linear attention, and the
// others have an attention whose output is gated. Their norms multiply by 1 + weight, except for the delta net's own.
#pragma once

#include "models/families/qwen_experts.h"

namespace ferry::models::qwen {

// In a gated delta net, each key head serves the same number of value heads. Queries have the sizes of keys.
struct DeltaNet {
  explicit DeltaNet(const Hyperparameters& config);

  uint64_t key_heads;
  uint64_t value_heads;
  uint64_t value_head_dim;
  uint64_t key_dim;    // Of all heads together.
  uint64_t value_dim;  // Likewise.

  uint64_t qkv_dim() const { return 2 * key_dim + value_dim; }
};

// Maps all keys but those of the MLP and of RoPE's frequencies, and returns the number of dimensions that RoPE rotates.
// A GGUF gets the layer for multi-token prediction (MTP) only if `writes_mtp`, and a folder whenever the GGUF has it.
uint64_t hybrid_keys(Keys& keys, bool writes_mtp);

// Where the GGUF has a delta net's value heads in another order, these transforms put them in that order.
struct ValueHeadOrder {
  Transforms per_head = {};  // For a vector that has a value for each head.
  Transforms qkv_rows = {};
  Transforms columns = {};
};
// Adds all weights of a layer's "linear_attn." but its input projections.
void delta_net(const Module& module, const ValueHeadOrder& order = {});

// Adds all weights of a model. The two functions add those of a layer's "linear_attn." and "mlp.".
void hybrid_weights(const Module& model, void (*linear_attention)(const Module&), void (*mlp)(const Module&));

}  // namespace ferry::models::qwen
