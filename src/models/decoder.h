// The keys and the weights that most decoder-only transformers share. A family calls the functions that fit it, and
// writes the rest itself.
#pragma once

#include "models/keys.h"
#include "models/rope_keys.h"
#include "models/windows.h"

namespace ferry::models {

// ---- Keys

// Maps the sizes of a model whose layers are alike. It is `model_sizes`, `mlp_size`, num_attention_heads,
// rms_norm_eps, `head_sizes` and `vocabulary_size`. Returns head_dim.
uint64_t decoder_sizes(Keys& keys, std::string_view mlp_size = "intermediate_size");
// Maps num_hidden_layers, max_position_embeddings and hidden_size.
void model_sizes(Keys& keys);
// Maps num_key_value_heads and head_dim, which follow from num_attention_heads if they are absent. Returns head_dim.
uint64_t head_sizes(Keys& keys);
// Does the same for head_dim alone. It is for a model in which the number of key-value heads varies by layer.
uint64_t head_dimension(Keys& keys);
// These two throw FormatError for sizes that no attention can have.
void check_kv_heads(const Hyperparameters& config, uint64_t kv_heads);
void check_head_dim(const Hyperparameters& config, uint64_t head_dim);
void vocabulary_size(Keys& keys);
// The function that turns a router's logits into scores. The values are those of the key kGatingKey.
enum class Gating : uint8_t { kSoftmax = 1, kSigmoid = 2 };
inline constexpr std::string_view kGatingKey = "expert_gating_func";
// Maps num_local_experts and num_experts_per_tok. Returns the number of experts.
uint64_t expert_counts(Keys& keys);
// GGUF counts the layers for multi-token prediction (MTP) among its blocks, after the others. `model_sizes` must have
// run. Going to GGUF, this function adds `count` such blocks. Coming from GGUF, it takes the file's MTP blocks out of
// num_hidden_layers. It returns their number.
uint64_t mtp_blocks(Keys& keys, uint64_t count = 0);
// Maps a flag that gives biases to the attention's query, key and value projections.
bool attention_bias(Keys& keys, std::string_view key = "attention_bias");

inline void silu_activation(Keys& keys) { keys.fixed("hidden_act", {"silu", "swish"}); }
// Refuses a head_dim other than hidden_size / num_attention_heads, which llama.cpp assumes in some architectures.
void heads_fill_hidden_size(Keys& keys);
// Maps the keys of an attention in which values are as long as keys, and RoPE rotates the whole of each head.
void whole_head_attention(Keys& keys, const RopeSupport& support = {});
// Does the same without RoPE's base and scaling, for a family that maps those itself.
void whole_heads(Keys& keys);

// ---- Weights

struct Attention {
  bool has_qkv_bias = false;
  bool has_output_bias = false;
  Transforms query_and_key = {};  // These act on the rows of the query and key projections.
  bool has_head_norms = false;    // Whether the module has those of `head_norms`.
  std::string_view output = "o_proj";
};

// Adds q_proj, k_proj, v_proj and o_proj to `module`, which is usually a layer's "self_attn.". A GGUF may have the
// first three as one tensor, attn_qkv.
void attention(const Module& module, const Attention& options = {});
// Adds q_norm and k_norm, which normalize each head.
void head_norms(const Module& module, const Transforms& transforms = {});
// Adds gate_proj, up_proj and down_proj. `suffix` follows their names in GGUF: a shared expert has "_shexp".
void gated_mlp(const Module& module, uint64_t intermediate_size, std::string_view suffix = "", bool has_bias = false);
// Adds the weights that most models have outside their layers: the embedding, the final norm and the head.
void embedding_norm_and_head(const Module& model, Module::Tying tying = Module::Tying::kSupported);
// Adds all weights of a model that is built like Llama: in each layer, a norm, an attention, a norm and a gated MLP.
void llama_like(const Module& model, const Attention& options, bool has_mlp_bias = false);

struct Experts {
  // The names of an expert's matrices, if the folder has the experts one by one.
  std::string_view gate = "gate_proj";
  std::string_view up = "up_proj";
  std::string_view down = "down_proj";
  bool writes_stacks = false;  // Whether a new folder gets stacks, because the family's released models have them.
};

// Adds the num_local_experts gated MLPs of `module`, which is usually a layer's "mlp.experts.".
//
// A folder has a tensor for each matrix of each expert, or else the two stacks that transformers 5 holds in memory:
// gate_up_proj, with each expert's gate above its up, and down_proj. MLX saves three stacks under
// "switch_mlp.". A GGUF has three stacks, or else transformers' two.
void experts(const Module& module, uint64_t intermediate_size, const Experts& options = {});
// Returns the slots "<i>.<matrix>.weight" of all experts.
std::vector<Slot> slots_of_experts(const Module& module, std::string_view matrix, const Shape& shape);

}  // namespace ferry::models
