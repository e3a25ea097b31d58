// The parts of DeepSeek's design that GLM-4 MoE has adopted.
//
// The first layers have a plain MLP. Each later layer has routed experts, and shared experts that every token passes
// through. The router may divide the experts into groups, and pick only from the best groups. A released checkpoint may
// also have layers for multi-token prediction (MTP), which are numbered after the model's own and change no logits.
#pragma once

#include "models/decoder.h"

namespace ferry::models::deepseek_moe {

inline constexpr Alias kRoutedExperts = {"num_local_experts", "n_routed_experts"};

// Maps the sizes of the experts and the router's settings. DeepSeek-V2's router has a softmax, and scores a group by
// its best expert. V3's has a sigmoid, adds a bias to each score, and scores a group by its two best experts.
void moe_keys(Keys& keys, Gating gating);
// Maps n_group and topk_group alone. Nemotron-H has adopted just this part.
void group_keys(Keys& keys, Gating gating);
// Adds a layer's "mlp.".
void mlp_or_moe(const Module& layer, Gating gating);

// Corrects the number of layers that `model_sizes` has mapped, since GGUF's block_count includes the MTP layers. Sets
// num_nextn_predict_layers to the number of those that are converted. A GGUF gets them only if llama.cpp `loads_mtp`.
void mtp_keys(Keys& keys, bool loads_mtp);
// Returns the model's own layers, followed by the MTP layers that are converted. Adds the weights that only an MTP
// layer has, and leaves out the source's other MTP layers.
std::vector<Module> layers_with_mtp(const Module& model);

}  // namespace ferry::models::deepseek_moe
