#pragma once

#include <functional>

#include "tensorferry/multi_array.h"

namespace ferry {

// The values of MLMultiArrayDataType, and back. Both throw UnsupportedError for any type but f16, f32, f64 and i32.
int64_t multi_array_code(DType dtype);
DType dtype_of_multi_array_code(int64_t code);

// Calls its argument with bytes that are valid only meanwhile, as `getBytesWithHandler:` does, and their layout.
using UseBytes = std::function<void(const MultiArrayLayout& layout, std::span<const std::byte> bytes)>;
using LendBytes = std::function<void(const UseBytes& use)>;

// A tensor of bytes that are only lent. Each read borrows them anew, one thread at a time; only their strides may
// differ from `layout`.
Tensor from_multi_array(std::string name, const MultiArrayLayout& layout, LendBytes lend);

}  // namespace ferry

namespace ferry::coreml {

// Throws std::invalid_argument unless `size` bytes hold an array of that layout.
void check_size(const MultiArrayLayout& layout, uint64_t size);

// How many of the last axes lie in row-major order, with no gaps.
size_t dense_axes(const MultiArrayLayout& layout);

// Copies the bytes at `offset` of a row-major array to their places in `out`, which has that layout.
void scatter(std::span<const std::byte> bytes, uint64_t offset, const MultiArrayLayout& layout, std::byte* out);

}  // namespace ferry::coreml
