// Merging adapters into a GGUF's tensors. Tensors that the adapter does not change keep their bytes and their order. A
// changed tensor keeps its type if that is bf16 or f16 and `keeps_types` is set, and otherwise becomes f32. If a tied
// head and the embedding come to differ, the head is added as the last tensor.
#pragma once

#include "models/lora/changes.h"
#include "models/lora/lora.h"

namespace ferry::lora {

// ---- These functions read an adapter in llama.cpp's form. Each throws FormatError for what does not fit.

inline constexpr std::string_view kAlphaKey = "adapter.lora.alpha";
inline constexpr std::string_view kInvocationKey = "adapter.alora.invocation_tokens";

void check_is_lora(const Metadata& adapter);
void check_architecture(const Metadata& adapter, std::string_view of_base, const Metadata& base_keys);
float read_alpha(const Metadata& adapter);
// Groups the adapter's factors and norms by the names of the tensors that they change.
Changes pairs_in(const TensorList& adapter);
// Returns the update of each of the weight's matrices, and the trained copy of a norm.
Products products_of(const Tensor& weight, const Change& pair, float alpha);
Tensor norm_for(const Tensor& weight, const Change& change);

// An NVFP4 weight has a scale in a tensor of its own, which stays if the weight is quantized anew. Build 9222
// multiplies an adapter's update by that scale too, which is not what the adapter was trained for.
bool has_separate_scale(const TensorList& base, const std::string& name, std::string_view architecture);

// ---- Merging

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
