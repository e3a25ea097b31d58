// The transforms for those weights of BERT and its relatives that GGUF stores in another form, or not at all.
#pragma once

#include "models/transforms.h"

namespace ferry::models::bert {

// Drops the first `count` rows of the positions, which RoBERTa gives to no token but padding. They come back as zeros.
Transform skip_positions(uint64_t count);

// Takes the positions and the token types, and gives only the positions. The types come back as zeros.
Transform without_token_types();

// Takes a cross-encoder's positions and its two token types, and gives each position the type that it is likely to
// have.
//
// In a cross-encoder, the query's tokens have type 0 and the document's have type 1. llama.cpp adds the first row of
// the types to every token, and nothing in its graph can tell where the query ends. But the query comes first, and is
// short. So the document's type becomes the first row, and each of the first `count` positions gets the difference
// between the two types, times the probability that the query reaches that position.
//
// Those positions' original values follow the types as further rows, which llama.cpp never reads, so the way back is
// exact. The second result therefore has `count` + 2 rows.
Transform types_by_position(uint64_t count);
// The `count` that suits search queries, which have about six tokens.
inline constexpr uint64_t kQueryPositions = 11;

// Takes the pooler's matrix, its bias and the classifier's matrix, and gives only the last. It is for a GGUF that has
// no pooler, in which llama.cpp applies the classifier to the first token's state. The pooler comes back as a small
// multiple of the identity, on whose results tanh is linear, and the classifier is enlarged by as much.
Transform without_pooler();

}  // namespace ferry::models::bert
