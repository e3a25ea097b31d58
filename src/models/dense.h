// Maps sentence-transformers' Dense modules to the layers that llama.cpp applies after its pooling. Few architectures
// have such layers, and dense.cc has a table of them. A family knows nothing of these layers: they are added to a GGUF
// after the family's keys and weights, and taken out of it before the family reads it.
#pragma once

#include "models/model.h"

namespace ferry::models {

// Moves `model.dense` into the model's keys and weights. Linear modules are multiplied into one if they do not fit
// otherwise. Calls `inexact` for modules that llama.cpp cannot apply.
void add_dense_layers(Model& model, const Context& context);

// Moves the layers from `file` to `model.dense`, and leaves the file as it would be for a model without them.
void take_dense_layers(Archive& file, Model& model, const Context& context);

}  // namespace ferry::models
