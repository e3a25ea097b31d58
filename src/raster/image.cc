#include "raster/image.h"

#include <atomic>

#include "raster/cache.h"

namespace ferry::raster {
namespace {

std::atomic<uint64_t> next_id = 0;

}  // namespace

Image::Image(const Grid& grid, DType dtype, std::optional<Number> nodata)
    : grid_(grid), dtype_(dtype), nodata_(nodata), id_(next_id++) {}

Image::~Image() { ChunkCache::shared().forget(id_); }

}  // namespace ferry::raster
