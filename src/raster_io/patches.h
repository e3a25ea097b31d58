// Which chunks some windows need, and where the pixels of each go.
#pragma once

#include <span>
#include <vector>

#include "devices/cuda/threads.h"
#include "formats/tiff/image.h"
#include "raster/request.h"

namespace ferry {

// A patch's `to` counts from the first request's `out`.
struct PatchPlan {
  struct Chunk {
    const tiff::Image* image;
    uint64_t index;
    ByteRange range;
    std::vector<cuda::Patch> patches;    // Their `from` counts from the chunk's start, with its samples interleaved.
    std::vector<raster::Request> reads;  // The same patches, as the CPU would read them.
  };

  // Patches whose `from` is one of `values`, which are of the result's dtype.
  struct Fills {
    std::vector<cuda::Patch> patches;
    std::vector<std::byte> values;
  };

  // The requests are of TIFF images, and of one shape and dtype.
  explicit PatchPlan(std::span<const raster::Request> requests);

  std::vector<Chunk> chunks;  // In the order of their files.
  Fills outside;              // Whole bands of the windows that overhang, which the rest then cover.
  Fills unwritten;
};

}  // namespace ferry
