// llama-quantize's conventions for a GGUF model: the tensors that it touches, their order, and its keys.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "tensorferry/archive.h"

namespace ferry::llama_quantize {

// The key <architecture>.block_count, or null. It marks a model.
const Value* block_count(const Metadata& metadata);
inline bool is_model(const Metadata& metadata) { return block_count(metadata) != nullptr; }

// Whether it is a matrix that gets the new type. Norms, biases, routers and other small tensors stay as they are.
bool touches(const Tensor& tensor);

// As ggml writes it: with no leading axes of size 1, but at least one axis.
Tensor with_ggml_shape(const Tensor& tensor);

// The number in "blk.N.", or -1 outside the blocks.
int block_of(std::string_view name);

// Tensors outside the blocks first, then by block; within each, by name.
bool comes_before(std::string_view a, std::string_view b);

// As ggml sets a key: one that exists moves to the end.
void set_last(Metadata& metadata, const std::string& key, Value value);

// Returns the general.file_type for the float type that most of the values are in. `tensors` must not be empty.
uint32_t plain_file_type(std::span<const Tensor> tensors);

// For a model, or any file that has a label, sets the keys that tell its type. With no `file_type`, drops the label.
void relabel(Metadata& metadata, std::optional<uint32_t> file_type);

}  // namespace ferry::llama_quantize
