// The keys and the weights that the encoders share.
#pragma once

#include "models/keys.h"

namespace ferry::models {

// Maps the sizes of the layers and of the vocabulary, and makes the attention bidirectional. The context length is left
// to the family. Returns the size of a head.
uint64_t encoder_sizes(Keys& keys, std::string_view mlp_size = "intermediate_size");

// Accepts each form of GELU under `key`, and refuses any other activation. llama.cpp always computes the approximation
// with tanh, which differs from the exact function by less than 5e-4.
void gelu_activation(Keys& keys, std::string_view key);

// Refuses a folder that has a head that llama.cpp cannot run, unless the model never uses it. `heads` are the prefixes
// of the tensors that the family's heads have.
void refuse_unsupported_head(Keys& keys, std::span<const std::string_view> heads);
// Does the same for a family that has sequence classifiers, and returns whether the model is one.
bool encoder_head(Keys& keys, std::span<const std::string_view> heads);
// Leaves out those tensors of `heads` that are no weights of the model.
void leave_out_heads(const Module& model, std::span<const std::string_view> heads);

// Adds the token embedding. A masked language model may store it only as its head's tied matrix, `decoder`.
void encoder_embedding(const Module& model, std::string_view name, std::string_view decoder);

// A model without a head has no prefix before its weights' names. If a new folder's model is one, this function
// removes the prefix, which is the first word of each name.
void unwrap_bare_encoder(TensorList& tensors, const Json& config);

}  // namespace ferry::models
