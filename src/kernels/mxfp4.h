// Moves MXFP4's 4-bit codes between two layouts. In both, a block of 32 codes takes 16 bytes and has a byte of scale.
//
// In a checkpoint, byte i holds the codes 2i and 2i + 1, low nibble first, and the scales are a separate array. In
// ggml, the scale precedes the block's codes, and byte i holds the codes i and i + 16.
#pragma once

#include <cstddef>

namespace ferry {

inline constexpr size_t kMxfp4Values = 32;
inline constexpr size_t kMxfp4CodeBytes = 16;
inline constexpr size_t kMxfp4BlockBytes = 17;

// Makes `count` of ggml's blocks from a checkpoint's codes and scales. Nothing needs alignment.
void pack_mxfp4_blocks(const std::byte* codes, const std::byte* scales, size_t count, std::byte* blocks);
// Does the reverse.
void unpack_mxfp4_blocks(const std::byte* blocks, size_t count, std::byte* codes, std::byte* scales);

}  // namespace ferry
