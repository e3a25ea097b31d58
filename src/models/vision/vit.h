// The keys and the weights that most vision transformers share. A tower calls the functions that fit it.
#pragma once

#include "models/vision/tower.h"

namespace ferry::models {

// Maps patch_size, hidden_size, intermediate_size, num_hidden_layers and num_attention_heads.
void vit_sizes(TowerKeys& keys);

// The activations that llama.cpp has for the MLP of a tower's layers.
enum class Activation : uint8_t { kGelu, kSilu, kQuickGelu };
// Maps the activation that the vision_config has under `key`. llama.cpp's GELU is the approximation with tanh.
Activation vit_activation(TowerKeys& keys, std::string_view key = "hidden_act");

// Refuses a scaled RoPE, and another base than `theta`, which llama.cpp has built in and transformers takes by default.
void vit_rope(const Keys& vision, float theta);

// Maps how the image processor scales and normalizes pixels, and refuses the steps that llama.cpp lacks. llama.cpp
// always divides by 255, and any other scaling is folded into the mean and the standard deviation.
void pixel_normalization(TowerKeys& keys);

// The filters for resizing, with the numbers that Pillow and transformers give them.
enum class Resample : uint8_t { kBilinear = 2, kBicubic = 3 };
// Refuses a processor that does not resize, or that resizes with another filter than these.
void resizing(TowerKeys& keys, std::initializer_list<Resample> filters);

// Adds the two linear layers of an MLP as ffn_up and ffn_down. Early converters swapped those names, so in the towers
// that they wrote, llama.cpp swaps them back if ffn_down takes inputs of hidden_size. This function is for such towers.
void swappable_mlp(const Module& module, std::string_view up, std::string_view down, bool has_bias);

}  // namespace ferry::models
