// Interleaves pixels, and applies TIFF's horizontal predictor. A sample has `width` bytes: 1, 2, 4, 8 or 16.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferry {

struct Interleaving {
  size_t pixels;
  size_t samples;  // The number of samples in each pixel.
  size_t width;
  ptrdiff_t plane_stride;  // The distance in bytes from one plane to the next, which may be negative.
};

// These convert interleaved pixels to one plane for each sample, and back. Both buffers must be aligned for the sample
// type.
void split_planes(const std::byte* pixels, const Interleaving& shape, std::byte* planes);
void join_planes(const std::byte* planes, const Interleaving& shape, std::byte* pixels);

// Undoes the predictor with wrapping prefix sums along each row. `width` is at most 8, and `out` may be `in`.
void running_sums(const std::byte* in, size_t rows, size_t columns, size_t width, std::byte* out);

// Applies the predictor to one row: subtracts from each sample the one that lies `distance` samples before it.
void differences(const std::byte* in, size_t count, size_t distance, size_t width, std::byte* out);

// Copies with non-temporal stores, which bypass the cache. The calling thread must call `finish_streamed_copies` before
// another thread reads `out`.
void streamed_copy(const std::byte* in, size_t size, std::byte* out);
void finish_streamed_copies();

}  // namespace ferry
