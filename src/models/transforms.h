// Transforms say how a weight's tensors in GGUF differ from its tensors in a Hugging Face folder. Each one can be
// undone, so one list of transforms serves both directions. All results are lazy views, and whole rows keep their
// quantized blocks.
//
// A transform takes a list of tensors and gives a list. For example, DeepSeek's kv_b_proj holds each head's keys above
// its values, and GGUF has a transposed tensor for the keys and another for the values:
//
//   {reshape({heads, key_dim + value_dim, rank}), split(1, {key_dim, value_dim}), only(0, transpose())}
//
// A transform throws FormatError if its sizes do not fit the tensors.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tensorferry/tensor.h"

namespace ferry::models {

using Tensors = std::vector<Tensor>;

struct Transform {
  // Goes from the folder's layout towards GGUF's. It must read no values, since it also runs on placeholders.
  std::function<Tensors(Tensors tensors)> apply;
  // Goes back. `shapes` are those of the tensors that `apply` took.
  std::function<Tensors(Tensors tensors, std::span<const Shape> shapes)> undo;
};
using Transforms = std::vector<Transform>;

// Returns zeros of a tensor's shape and type, which take no memory.
Tensor zeros_like(const Tensor& tensor);

// ---- These transforms change each tensor of the list separately.

Transform reshape(Shape shape);
// Swaps the last two axes.
Transform transpose();
// Views each group of `outer * inner * run` indexes along `axis` as [outer, inner, run], and swaps the first two.
Transform regroup(size_t axis, uint64_t outer, uint64_t inner, uint64_t run = 1);
// Within each head, makes rows j and j + head_dim / 2 neighbours. transformers' RoPE pairs the two halves of a head,
// and llama.cpp's pairs neighbours in the architectures for which llama_model_rope_type gives LLAMA_ROPE_TYPE_NORM.
Transform pair_rope_rows(uint64_t head_dim);
// Changes each value, and gives f32. It is for vectors, since it calls a function for each value.
Transform map_values(float (*forward)(float), float (*inverse)(float));
// For a norm that multiplies by 1 + weight, where GGUF stores that sum.
Transform plus_one();
// For the A_log of a state-space layer, where GGUF stores A = -exp(A_log).
Transform negative_exp();

// ---- These transforms change the number of tensors.

// Cuts a single tensor along `axis`, into parts of these lengths.
Transform split(size_t axis, std::vector<uint64_t> lengths);
// Joins all tensors along `axis`.
Transform concatenate(size_t axis);
// Joins each `count` consecutive tensors along a new first axis.
Transform stack(uint64_t count);

// Applies `transform` to `count` tensors, starting at the index `first`, and leaves the others as they are.
Transform only(size_t first, size_t count, Transform transform);
inline Transform only(size_t index, Transform transform) { return only(index, 1, std::move(transform)); }

}  // namespace ferry::models
