// llama-quantize's conventions for a GGUF model: which tensors it quantizes, their order, and the keys that it sets.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "tensorferry/archive.h"

namespace ferry::llama_quantize {

// The values of general.file_type, which llama.cpp calls llama_ftype. Each one names a mix of tensor types.
enum FileType : uint8_t {
  kAllF32 = 0,
  kMostlyF16 = 1,
  kMostlyQ4_0 = 2,
  kMostlyQ4_1 = 3,
  kMostlyQ8_0 = 7,
  kMostlyQ5_0 = 8,
  kMostlyQ5_1 = 9,
  kMostlyQ2_K = 10,
  kMostlyQ3_K_S = 11,
  kMostlyQ3_K_M = 12,
  kMostlyQ3_K_L = 13,
  kMostlyQ4_K_S = 14,
  kMostlyQ4_K_M = 15,
  kMostlyQ5_K_S = 16,
  kMostlyQ5_K_M = 17,
  kMostlyQ6_K = 18,
  kMostlyIQ2_XXS = 19,
  kMostlyIQ2_XS = 20,
  kMostlyQ2_K_S = 21,
  kMostlyIQ3_XS = 22,
  kMostlyIQ3_XXS = 23,
  kMostlyIQ1_S = 24,
  kMostlyIQ4_NL = 25,
  kMostlyIQ3_S = 26,
  kMostlyIQ3_M = 27,
  kMostlyIQ2_S = 28,
  kMostlyIQ2_M = 29,
  kMostlyIQ4_XS = 30,
  kMostlyIQ1_M = 31,
  kMostlyBF16 = 32,
  kMostlyTQ1_0 = 36,
  kMostlyTQ2_0 = 37,
  kMostlyMXFP4_MOE = 38,
  kMostlyNVFP4 = 39,
  kMostlyQ1_0 = 40,
};

// Returns the value of <architecture>.block_count, or null. A GGUF that has this key is a model.
const Value* block_count(const Metadata& metadata);
inline bool is_model(const Metadata& metadata) { return block_count(metadata) != nullptr; }

// Whether the GGUF holds a model's vision or audio tower, which llama.cpp calls a multimodal projector.
bool is_mmproj(const Metadata& metadata);

// Whether llama-quantize changes the tensor's type. It leaves norms, biases, routers and other small tensors alone.
bool is_quantizable(const Tensor& tensor);

// Whether llama-quantize leaves the tensor alone in this model's architecture, although `is_quantizable` holds for it.
bool is_kept_in(const Metadata& model, std::string_view name);

// Whether the tensor bounds the inputs or the outputs of a linear layer. Such a bound is infinite if it clips nothing.
bool is_clipping_bound(const Tensor& tensor);

// Whether any of `parts` occurs in a tensor's name.
bool contains_any(std::string_view name, std::span<const std::string_view> parts);

// Returns the tensor in the shape that ggml writes: with no leading axes of size 1, but with at least one axis.
Tensor with_ggml_shape(const Tensor& tensor);

// Returns the number N of a name that starts with "blk.N.", or -1 for any other name.
int block_of(std::string_view name);

// Orders tensor names as llama-quantize writes them: the tensors outside the blocks first, then by block, then by name.
bool comes_before(std::string_view a, std::string_view b);

// Sets a key as ggml does, which moves an existing key to the end.
void set_last(Metadata& metadata, const std::string& key, Value value);

// Returns the general.file_type of an unquantized model: F16, BF16 or F32, whichever holds the most values. `tensors`
// must not be empty.
FileType plain_file_type(std::span<const Tensor> tensors);

// Sets general.file_type and general.quantization_version, if the file is a model or already has general.file_type.
// With no `file_type`, removes general.file_type instead.
void relabel(Metadata& metadata, std::optional<FileType> file_type);

// Sets the same two keys as llama-quantize's COPY does. A model keeps its general.file_type. If it has none, it gets
// llama.cpp's guess from `tensors`, with the bit that marks a guess.
void relabel_copy(Metadata& metadata, std::span<const Tensor> tensors);

}  // namespace ferry::llama_quantize
