// Gives a BERT classifier its token types in llama.cpp.
//
// A pair of texts is "[CLS] query [SEP] document [SEP]", and the tokens after the first [SEP] have the type 1.
// llama.cpp gives every token the type 0, so the GGUF finds the types itself. An extra first layer adds the difference
// between the two types to those tokens, and ends with the model's own norm of the embedding.
//
// That layer needs channels to work in, and the model has none to spare. So the GGUF has twice the hidden size, and its
// hidden state is the model's, twice over. Copies change no norm's mean or variance, as any other filling would. The
// model's layers read the first copy and write to both, and the added heads are zero. bert_type_layer.cc explains the
// extra layer's weights.
#pragma once

#include "models/transforms.h"

namespace ferry::models::bert {

// What follows the model's own values along an axis of a tensor.
enum class Added : uint8_t { kNothing, kZeros, kCopy };

// Doubles the rows of each tensor, and the columns of each matrix. The way back keeps the model's own values.
Transform doubled(Added rows, Added columns);

// Whether the layer can be built for a model of these sizes. Only a toy is too small.
bool fits_type_layer(uint64_t hidden_size, uint64_t head_dim, uint64_t mlp_size);

// GGUF's names for the results of `with_type_layer`. The layer's last norm is not among them.
std::vector<std::string> type_layer_names();

// Takes the embeddings of the tokens, the positions and the types, and gives those and the layer's weights, at twice
// the hidden size. `separator` is the id of [SEP], whose embedding moves to a row after the types. llama.cpp never
// reads that row, and it makes the way back exact.
Transform with_type_layer(uint64_t separator, uint64_t head_dim, uint64_t mlp_size);

}  // namespace ferry::models::bert
