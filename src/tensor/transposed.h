// Views that swap the last two axes, for tensors that are read in row-major order after all.
//
// A few rows of such a view are a few bytes of every stored row. So its reader takes a band of rows at a time, of at
// most 8 MiB, which the threads that need it load together.
#pragma once

#include <array>

#include "tensor/data.h"

namespace ferry {

// The base has at least two axes, and a plain dtype of whole bytes.
TensorDataPtr transposed_view(const TensorDataPtr& base);

// The values of a tensor of any encoding. One that is folded stays so.
Tensor transposed(const Tensor& tensor);

// For each of eight neighbouring columns, its place among their nibbles, counted from the lowest.
using NibbleOrder = std::array<uint8_t, 8>;
inline constexpr NibbleOrder kLowestFirst = {0, 1, 2, 3, 4, 5, 6, 7};

// The base's rows are nibbles, and a multiple of eight of them. The view is u8 with the low nibble first, and an odd
// row ends in 0.
TensorDataPtr transposed_nibbles_view(const TensorDataPtr& base, const NibbleOrder& order);

}  // namespace ferry
