// Views that swap the last two axes of a tensor, and that are fast to read in row-major order.
#pragma once

#include <array>

#include "tensor/data.h"

namespace ferry {

// `base` must have at least two axes, and a plain dtype of whole bytes.
TensorDataPtr transposed_view(const TensorDataPtr& base);

// Transposes a tensor of any encoding. Quantized blocks are decoded, and a folded tensor keeps its Folded description.
Tensor transposed(const Tensor& tensor);

// Entry i says which nibble of a 32-bit word holds column i of the word's eight columns. Nibble 0 is the lowest.
using NibbleOrder = std::array<uint8_t, 8>;
inline constexpr NibbleOrder kLowestFirst = {0, 1, 2, 3, 4, 5, 6, 7};

// Transposes 4-bit codes without unpacking them. Each row of `base` holds a multiple of eight codes. The view is u8,
// with the low nibble first, and a row with an odd number of codes is padded with 0.
TensorDataPtr transposed_nibbles_view(const TensorDataPtr& base, const NibbleOrder& order);

}  // namespace ferry
