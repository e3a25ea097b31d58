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
  kMostlyBF16 = 32,
};

// Returns the value of <architecture>.block_count, or null. A GGUF that has this key is a model.
const Value* block_count(const Metadata& metadata);
inline bool is_model(const Metadata& metadata) { return block_count(metadata) != nullptr; }

// Whether llama-quantize changes the tensor's type. It leaves norms, biases, routers and other small tensors alone.
bool is_quantizable(const Tensor& tensor);

// Returns the tensor in the shape that ggml writes: with no leading axes of size 1, but with at least one axis.
Tensor with_ggml_shape(const Tensor& tensor);

// Returns the number N of a name that starts with "blk.N.", or -1 for any other name.
int block_of(std::string_view name);

// Orders tensor names as llama-quantize writes them: the tensors outside the blocks first, then by block, then by name.
bool comes_before(std::string_view a, std::string_view b);

// Sets a key as ggml does, which moves an existing key to the end.
void set_last(Metadata& metadata, const std::string& key, Value value);

// Returns the file type of the float type that most of the values are in. `tensors` must not be empty.
FileType plain_file_type(std::span<const Tensor> tensors);

// Sets general.file_type and general.quantization_version in a model, or in any other file that has the first key.
// With no `file_type`, removes general.file_type.
void relabel(Metadata& metadata, std::optional<FileType> file_type);

}  // namespace ferry::llama_quantize
