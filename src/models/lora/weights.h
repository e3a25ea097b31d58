// The arithmetic of merging: applies one Change to one weight, as weight + scale * b * a. DoRA then rescales each
// output's vector of weights to its trained magnitude.
#pragma once

#include "models/lora/changes.h"

namespace ferry::lora {

// Whether a tensor with this name is a token embedding.
bool is_embedding(std::string_view name);

// Returns `weight` with the change's updates applied, as a lazy f32 tensor, or `weight` itself if the change has none.
// `is_conv1d` tells whether the model stores the weight as [in, out].
Tensor updated(const Tensor& weight, const Change& change, const AdapterConfig& settings, bool is_conv1d);

// Returns the change's factors the way round that the weight is stored. Throws FormatError unless they fit it.
Factors factors_of(const Tensor& weight, const Change& change, const AdapterConfig& settings, bool is_conv1d);

// Returns a matrix or a stack of matrices with the products added, as a lazy f32 tensor.
Tensor with_products(const Tensor& weight, const Products& products);

// Returns one matrix of a stack.
Tensor matrix_of(const Tensor& stack, uint64_t index);

// Throws FormatError to say that the factors `a` and `b` have the wrong shapes for `weight`.
[[noreturn]] void fail_to_fit(const Tensor& weight, const Tensor& a, const Tensor& b);

}  // namespace ferry::lora
