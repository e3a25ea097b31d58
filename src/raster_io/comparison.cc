#include "raster_io/comparison.h"

#include <algorithm>

#include "raster/batch.h"

namespace ferry {
namespace {

constexpr size_t kMostChunks = 4;
constexpr size_t kMostPatches = 16;
constexpr uint64_t kMostPixels = 256 << 10;  // At most about this many pixels of each patch are compared.

Comparison compare_chunk(const cuda::Transfer& transfer, const PatchPlan::Chunk& chunk, uint64_t row_stride) {
  std::vector<raster::Request> reads = chunk.reads;
  reads.resize(std::min(reads.size(), kMostPatches));
  const size_t width = reads[0].conversion->out_bytes();
  std::vector<std::vector<std::byte>> actual(reads.size());
  std::vector<std::vector<std::byte>> expected(reads.size());
  for (size_t i = 0; i < reads.size(); ++i) {
    raster::Request& read = reads[i];
    read.rows.count = std::min(read.rows.count, ceil_div(kMostPixels, read.columns.count));
    const size_t row_bytes = read.columns.count * width;
    actual[i].resize(read.rows.count * row_bytes);
    transfer.download(
        {.from = {.type = cuda::kDeviceMemory, .device = cuda::address_of(read.out), .pitch = row_stride * width},
         .to = {.type = cuda::kHostMemory, .host = actual[i].data(), .pitch = row_bytes},
         .width = row_bytes,
         .height = read.rows.count});
    expected[i].resize(actual[i].size());
    read.out = expected[i].data();
  }
  raster::read_batch(reads, {.threads = 1});
  if (actual != expected) return Comparison::kDifferent;
  const auto is_uniform = [&](std::span<const std::byte> pixels) {
    return std::ranges::equal(pixels.subspan(width), pixels.first(pixels.size() - width));
  };
  return std::ranges::all_of(actual, is_uniform) ? Comparison::kUniform : Comparison::kEqual;
}

}  // namespace

// The chunks are ranked by compressed size times the area of their first patch, since a chunk that compresses badly has
// the most detail. Ties are taken from the middle of the list first, because a scene's edges are often nodata.
Comparison compare_some(const cuda::Transfer& transfer, std::vector<const PatchPlan::Chunk*> chunks,
                        uint64_t row_stride) {
  std::rotate(chunks.begin(), chunks.begin() + std::ssize(chunks) / 2, chunks.end());
  std::ranges::stable_sort(chunks, std::greater(), [](const PatchPlan::Chunk* chunk) {
    return saturating_mul(chunk->range.size, chunk->patches[0].rows * chunk->patches[0].columns);
  });
  Comparison comparison = Comparison::kUniform;
  for (size_t i = 0; i < std::min(chunks.size(), kMostChunks) && comparison == Comparison::kUniform; ++i)
    comparison = compare_chunk(transfer, *chunks[i], row_stride);
  return comparison;
}

}  // namespace ferry
