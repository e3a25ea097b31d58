// The embedding and the head of an adapter with trainable tokens, where its files and the base's leave them open.
#pragma once

#include "models/lora/changes.h"
#include "models/lora/lora.h"

namespace ferry::lora {

// Returns the number of rows that the embedding had in training. `change` is the embedding's, and has trained tokens.
uint64_t trained_vocabulary_size(const Tensor& embedding, const Change& change, const AdapterConfig& settings);

// Unless the adapter has a copy of the embedding or head `weight`, sets `change.base` to that weight with `rows` rows.
// A new row is the mean of the old rows, around which transformers draws it. Calls `inexact` unless each new row is a
// trained token.
void resize_base(const Tensor& weight, uint64_t rows, Change& change, const AdapterConfig& settings,
                 const MergeOptions& options);

// Calls `inexact` if a GGUF's head seems to be its embedding, rounded to another type. A head that was tied in training
// needs the embedding's update, and any other head must not get it.
void check_was_not_tied(const Tensor& head, const Tensor& embedding, const MergeOptions& options);

}  // namespace ferry::lora
