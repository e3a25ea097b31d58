// An extra first layer that gives a BERT cross-encoder its token types in llama.cpp.
//
// A cross-encoder reads "[CLS] query [SEP] document [SEP]", and the tokens after the first [SEP] have the type 1.
// llama.cpp gives every token the type 0, so the GGUF finds the types itself. Its first layer adds the difference
// between the two types to those tokens, and ends with the model's own norm of the embedding. The model's layers follow
// it unchanged. bert_type_layer.cc explains the weights.
#pragma once

#include "models/transforms.h"

namespace ferry::models::bert {

// The layer takes five of the embedding's channels for itself, which a narrower model cannot spare.
inline constexpr uint64_t kLeastSizeForTypeLayer = 128;

// GGUF's names for the results of `with_type_layer`. The layer's last norm is not among them.
std::vector<std::string> type_layer_names();

// Takes the embeddings of the tokens, the positions and the two types, and gives those and the layer's weights. The
// model must have at least two heads, of at least two channels each. `separator` is the id of [SEP].
//
// The original values of all rows that change follow the types as further rows, which llama.cpp never reads, so the way
// back is exact.
Transform with_type_layer(uint64_t separator, uint64_t head_dim, uint64_t mlp_size);

// Returns the number of rows that the types have in such a GGUF.
inline uint64_t type_rows_with_layer(uint64_t positions) { return 3 + positions; }

}  // namespace ferry::models::bert
