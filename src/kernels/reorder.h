// Rearranges elements and bytes, without any arithmetic on their values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ferry {

// Copies elements of `width` bytes (1, 2, 4, 8 or 16) to `out` in row-major order. Element (i, j, ...) is at
// `in + i * strides[0] + j * strides[1] + ...`. Nothing needs alignment.
void gather(const std::byte* in, std::span<const uint64_t> shape, std::span<const int64_t> strides, size_t width,
            std::byte* out);

// Reverses the bytes of each of `count` numbers of `width` bytes (2, 4 or 8).
void swap_bytes(std::byte* numbers, size_t count, size_t width);

}  // namespace ferry
