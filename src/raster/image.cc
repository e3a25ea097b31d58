#include "raster/image.h"

#include <atomic>

#include "raster/cache.h"

namespace ferry::raster {
namespace {

std::atomic<uint64_t> next_id = 0;

}  // namespace

ChunkSet::~ChunkSet() { delete bits_.load(); }

bool ChunkSet::contains(uint64_t chunk) const {
  const Bits* bits = bits_;
  return bits != nullptr && ((*bits)[chunk / 64] >> chunk % 64 & 1) != 0;
}

void ChunkSet::add(uint64_t chunk) {
  Bits* bits = bits_;
  if (bits == nullptr) {
    auto fresh = std::make_unique<Bits>(ceil_div(count_, 64));
    if (bits_.compare_exchange_strong(bits, fresh.get())) bits = fresh.release();
  }
  (*bits)[chunk / 64] |= uint64_t{1} << chunk % 64;
}

Image::Image(const Grid& grid, DType dtype, BandNodata nodata)
    : grid_(grid), dtype_(dtype), nodata_(std::move(nodata)), id_(next_id++), verified_(grid.count()) {}

Image::~Image() { ChunkCache::shared().forget(id_); }

}  // namespace ferry::raster
