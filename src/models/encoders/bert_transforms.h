// The transforms for those weights of BERT and its relatives that GGUF stores in another form, or not at all.
#pragma once

#include "models/transforms.h"

namespace ferry::models::bert {

// Drops the first `count` rows of the positions, which RoBERTa gives to no token but padding. They come back as zeros.
Transform skip_positions(uint64_t count);

// Takes the positions and the token types, and gives only the positions. The types come back as zeros.
Transform without_token_types();

// Takes the pooler's matrix, its bias and the classifier's matrix, and gives only the last. It is for a GGUF that has
// no pooler, in which llama.cpp applies the classifier to the first token's state. The pooler comes back as a small
// multiple of the identity, on whose results tanh is linear, and the classifier is enlarged by as much.
Transform without_pooler();

}  // namespace ferry::models::bert
