#pragma once

#include <functional>

#include "tensorferry/multi_array.h"

namespace ferry {

// These map a dtype to an MLMultiArrayDataType and back. They throw UnsupportedError unless it is f16, f32, f64 or i32.
int64_t multi_array_code(DType dtype);
DType dtype_of_multi_array_code(int64_t code);

// Like `getBytesWithHandler:`, a LendBytes calls `use` with bytes that are valid only during that call.
using UseBytes = std::function<void(const MultiArrayLayout& layout, std::span<const std::byte> bytes)>;
using LendBytes = std::function<void(const UseBytes& use)>;

// Returns a tensor over borrowed bytes. Each read calls `lend` again, one thread at a time. The lent array must keep
// the shape and dtype of `layout`, but its strides may change.
Tensor from_multi_array(std::string name, const MultiArrayLayout& layout, LendBytes lend);

}  // namespace ferry

namespace ferry::coreml {

// Throws std::invalid_argument unless `size` bytes hold an array of that layout.
void check_size(const MultiArrayLayout& layout, uint64_t size);

// Returns how many of the last axes are contiguous in row-major order.
size_t dense_axes(const MultiArrayLayout& layout);

// Copies `bytes`, which start at byte `offset` of a row-major array, to their places in `out`, which has `layout`.
void scatter(std::span<const std::byte> bytes, uint64_t offset, const MultiArrayLayout& layout, std::byte* out);

}  // namespace ferry::coreml
