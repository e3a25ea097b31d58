// What lies between an image's codec and its bands. Samples are `width` bytes: 1, 2, 4, 8 or 16.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferry {

struct Interleaving {
  size_t pixels;
  size_t samples;  // In each pixel.
  size_t width;
  ptrdiff_t plane_stride;  // The bytes from one sample's plane to the next one's, of either sign.
};

// From pixels to planes, and back. Both are aligned as their samples.
void split_planes(const std::byte* pixels, const Interleaving& shape, std::byte* planes);
void join_planes(const std::byte* planes, const Interleaving& shape, std::byte* pixels);

// Makes each sample the sum of its row up to there, wrapping around. `width` is at most 8. `out` may be `in`.
void running_sums(const std::byte* in, size_t rows, size_t columns, size_t width, std::byte* out);

// Takes from each sample of one row the one that is `distance` before it, which with 1 undoes those sums.
void differences(const std::byte* in, size_t count, size_t distance, size_t width, std::byte* out);

// A copy that does not first read the memory that it overwrites. Before another thread may read `out`, this one must
// call `finish_streamed_copies`.
void streamed_copy(const std::byte* in, size_t size, std::byte* out);
void finish_streamed_copies();

}  // namespace ferry
