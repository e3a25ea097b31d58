// Plans which chunks a set of windows needs, and where in the result each chunk's pixels go.
#pragma once

#include <span>
#include <vector>

#include "devices/cuda/threads.h"
#include "formats/tiff/image.h"
#include "raster/request.h"

namespace ferry {

// A patch is a rectangle of one band that a CUDA kernel copies into the result. Its `to` is an offset in elements from
// the first request's `out`.
struct PatchPlan {
  struct Chunk {
    const tiff::Image* image;
    uint64_t index;
    ByteRange range;
    std::vector<cuda::Patch> patches;    // A patch's `from` counts interleaved samples from the chunk's start.
    std::vector<raster::Request> reads;  // The same patches, as the CPU would read them.
  };

  // Patches to fill with a constant. A patch's `from` is an index into `values`, which have the result's dtype.
  struct Fills {
    std::vector<cuda::Patch> patches;
    std::vector<std::byte> values;
  };

  // All requests must refer to TIFF images, and have the same output shape and dtype.
  explicit PatchPlan(std::span<const raster::Request> requests);

  std::vector<Chunk> chunks;  // Sorted by image, and then by chunk index.
  Fills outside;              // Fills the windows that overhang the image, before the other patches overwrite them.
  Fills unwritten;            // Fills the chunks that a sparse file leaves out.
};

}  // namespace ferry
