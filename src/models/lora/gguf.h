// Merging adapters into a GGUF's tensors. Tensors that the adapter does not change keep their bytes and their order. A
// changed tensor keeps its type if that is bf16 or f16 and `keeps_types` is set, and otherwise becomes f32. If a tied
// head and the embedding come to differ, the head is added as the last tensor.
#pragma once

#include "models/lora/lora.h"

namespace ferry::lora {

// Merges an adapter in llama.cpp's form, which names the tensors of a GGUF of any architecture. It is defined in
// gguf_adapter.cc.
Archive with_gguf_adapter(const Archive& base, const Archive& adapter, const MergeOptions& options);

// Merges PEFT's or MLX's adapter into a GGUF model of a known family. Metadata changes only where the adapter resizes
// the vocabulary, or brings other tokens, stops or chat templates. It is defined in gguf_base.cc.
Archive merged_into_gguf(const Archive& base, const Archive& adapter, const MergeOptions& options);

// Whether llama.cpp uses output.weight for this architecture if the file has it.
bool takes_own_head(std::string_view architecture);
// Calls `inexact` for a merge that needs a separate head in an architecture that takes none.
void report_fixed_head(std::string_view architecture, const MergeOptions& options);
// Whether the model ends with its hidden states, as BERT does.
bool is_encoder(std::string_view architecture);

// Returns `base` with the `merged` tensors in place of those with the same names. Any others are appended.
Archive with_merged_tensors(const Archive& base, const Archive& adapter, const TensorList& merged,
                            const MergeOptions& options);

}  // namespace ferry::lora
