// Updates a GGUF's tokenizer to the one that was saved with an adapter.
#pragma once

#include "models/lora/lora.h"

namespace ferry::lora {

// Changes those keys of `metadata`, a copy of the base's, that training has changed. `rows` is the size of the merged
// embedding. Calls `inexact` for a change that GGUF cannot hold.
void follow_tokenizer(const Archive& base, const Archive& adapter, uint64_t rows, const MergeOptions& options,
                      Metadata& metadata);

}  // namespace ferry::lora
