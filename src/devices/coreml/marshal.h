#pragma once

#include "tensorferry/multi_array.h"

namespace ferry::coreml {

// Throws std::invalid_argument unless `size` bytes hold an array of that layout.
void check_size(const MultiArrayLayout& layout, uint64_t size);

// How many of the last axes lie in row-major order, with no gaps.
size_t dense_axes(const MultiArrayLayout& layout);

// Copies the bytes at `offset` of a row-major array to their places in `out`, which has that layout.
void scatter(std::span<const std::byte> bytes, uint64_t offset, const MultiArrayLayout& layout, std::byte* out);

}  // namespace ferry::coreml
