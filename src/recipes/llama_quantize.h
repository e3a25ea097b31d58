// llama-quantize's conventions for a GGUF model: its names for types, the tensors it touches, their order, and its
// keys.
#pragma once

#include <optional>
#include <string_view>

#include "tensorferry/archive.h"

namespace ferry::llama_quantize {

struct Mix {
  std::string_view name;
  Encoding base;
  uint32_t file_type;  // The label in general.file_type.
  bool uniform;        // Whether every tensor takes the base type even without --pure.
};

// In any case. Throws std::invalid_argument, with the names that there are.
const Mix& find_mix(std::string_view name);

// The label of a model whose matrices are all `dtype`, if it has one.
std::optional<uint32_t> file_type_of(DType dtype);

// The key <architecture>.block_count, or null. It marks a model.
const Value* block_count(const Metadata& metadata);
inline bool is_model(const Metadata& metadata) { return block_count(metadata) != nullptr; }

// Whether it is a matrix that gets the new type. Norms, biases, routers and other small tensors stay as they are.
bool touches(const Tensor& tensor);

// Tensors outside the blocks first, then by block; within each, by name.
bool comes_before(std::string_view a, std::string_view b);

// For a model, or any file that has a label, sets the keys that tell its type. With no `file_type`, drops the label.
void relabel(Metadata& metadata, std::optional<uint32_t> file_type);

}  // namespace ferry::llama_quantize
