// The layout is that of GDAL's COG driver: all directories, then the tiles from the smallest overview to the image.
#include <fmt/core.h>

#include "base/bytes.h"
#include "formats/tiff/cog.h"

namespace ferry::tiff {
namespace {

using raster::Grid;

// GDAL's block leader and trailer: a tile is preceded by its size, and followed by a copy of its last four bytes.
constexpr uint64_t kLeaderBytes = 4;

// Returns GDAL's "ghost area", a text between the TIFF header and the first directory that no offset points to. It
// declares the file's layout, so that GDAL can skip reading the lists of tile sizes. The declaration is only valid for
// pixel-interleaved images.
std::string ghost_area(const CogPlan& plan) {
  if (plan.levels[0].planar) return {};
  const std::string declaration = fmt::format(
      "LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\nBLOCK_TRAILER=LAST_4_BYTES_"
      "REPEATED\n"
      "KNOWN_INCOMPATIBLE_EDITION=NO\n {}",
      plan.has_mask ? "MASK_INTERLEAVED_WITH_IMAGERY=YES\n" : "");
  return fmt::format("GDAL_STRUCTURAL_METADATA_SIZE={:06} bytes\n{}", declaration.size(), declaration);
}

// Visits the tiles in file order: the smallest level first, and each mask tile right after its image tile.
template <class Levels, class Visit>
void for_each_tile(Levels& levels, Visit visit) {
  for (size_t level = levels.size(); level-- > 0;) {
    for (size_t tile = 0; tile < levels[level].image.size(); ++tile) {
      visit(levels[level].image[tile]);
      if (tile < levels[level].mask.size()) visit(levels[level].mask[tile]);
    }
  }
}

template <class T>
Entry list_entry(const std::vector<ByteRange>& tiles, uint64_t ByteRange::*member) {
  std::vector<T> values(tiles.size());
  std::ranges::transform(tiles, values.begin(), [&](const ByteRange& tile) { return static_cast<T>(tile.*member); });
  return entry_of(values);
}

Entries tiled_directory(const Grid& grid, const std::vector<ByteRange>& tiles, uint32_t flags, bool bigtiff) {
  Entries entries{
      {Tag::kImageWidth, long_entry(grid.size.width)},
      {Tag::kImageLength, long_entry(grid.size.height)},
      {Tag::kTileWidth, short_entry(grid.chunk.width)},
      {Tag::kTileLength, short_entry(grid.chunk.height)},
      {Tag::kTileOffsets, (bigtiff ? list_entry<uint64_t> : list_entry<uint32_t>)(tiles, &ByteRange::offset)},
      {Tag::kTileByteCounts, list_entry<uint32_t>(tiles, &ByteRange::size)},
  };
  if (flags != 0) entries[Tag::kNewSubfileType] = long_entry(flags);
  return entries;
}

Entries image_directory(const CogPlan& plan, size_t level, const LevelTiles& tiles, bool bigtiff) {
  const Grid& grid = plan.levels[level];
  Entries entries = tiled_directory(grid, tiles.image, level == 0 ? 0 : kReducedFlag, bigtiff);
  entries.insert({
      {Tag::kBitsPerSample, short_entry(plan.rows.type.bits, grid.bands)},
      {Tag::kCompression, short_entry(plan.compression)},
      {Tag::kSamplesPerPixel, short_entry(grid.bands)},
      {Tag::kPlanarConfiguration, short_entry(grid.planar ? 2 : 1)},
      {Tag::kSampleFormat, short_entry(plan.rows.type.format, grid.bands)},
  });
  if (plan.compression != kNone) entries[Tag::kPredictor] = short_entry(plan.rows.predictor);
  entries.merge(Entries(plan.tags.of_every_level));
  if (level == 0) entries.merge(Entries(plan.tags.of_the_image));
  return entries;
}

Entries mask_directory(const CogPlan& plan, size_t level, const LevelTiles& tiles, bool bigtiff) {
  Entries entries =
      tiled_directory(plan.levels[level], tiles.mask, kMaskFlag | (level == 0 ? 0 : kReducedFlag), bigtiff);
  entries.insert({
      {Tag::kBitsPerSample, short_entry(1)},
      {Tag::kCompression, short_entry(kDeflate)},
      {Tag::kPhotometric, short_entry(kMask)},
      {Tag::kSamplesPerPixel, short_entry(1)},
      {Tag::kPlanarConfiguration, short_entry(1)},
  });
  return entries;
}

// Returns the header and the directories, in GDAL's order: the image, its mask, the overviews, their masks.
std::string header_for(const CogPlan& plan, const std::vector<LevelTiles>& levels, bool bigtiff) {
  std::vector<Entries> directories;
  for (const auto& [first, end] : {std::pair<size_t, size_t>(0, 1), {1, levels.size()}}) {
    for (size_t i = first; i < end; ++i) directories.push_back(image_directory(plan, i, levels[i], bigtiff));
    for (size_t i = first; i < end && plan.has_mask; ++i)
      directories.push_back(mask_directory(plan, i, levels[i], bigtiff));
  }
  return write_directories(directories, ghost_area(plan), bigtiff);
}

}  // namespace

uint64_t assemble(const CogPlan& plan, const EncodedTiles& tiles, const Packing& packing) {
  // The size of the header does not depend on the offsets in it.
  uint64_t data_size = 0;
  for_each_tile(tiles.levels, [&](const ByteRange& tile) { data_size += tile.size + 2 * kLeaderBytes; });
  const bool bigtiff = plan.bigtiff || header_for(plan, tiles.levels, false).size() + data_size > UINT32_MAX;
  uint64_t end = header_for(plan, tiles.levels, bigtiff).size();
  std::vector<LevelTiles> placed = tiles.levels;
  for_each_tile(placed, [&](ByteRange& tile) {
    tile.offset = std::exchange(end, end + tile.size + 2 * kLeaderBytes) + kLeaderBytes;
  });
  packing.sink.reserve(end);

  constexpr size_t kWriteBytes = 1 << 20;
  std::string pending = header_for(plan, placed, bigtiff);
  uint64_t written = 0;
  const auto flush = [&] {
    packing.on_progress(1);
    packing.sink.write(std::exchange(written, written + pending.size()), bytes_of(pending));
    pending.clear();
  };
  for_each_tile(tiles.levels, [&](const ByteRange& tile) {
    if (pending.size() >= kWriteBytes) flush();
    put<uint32_t>(pending, static_cast<uint32_t>(tile.size));
    pending.resize(pending.size() + tile.size);
    tiles.spill->read(tile.offset, writable_bytes_of(pending).last(tile.size));
    pending += pending.substr(pending.size() - kLeaderBytes);
  });
  flush();
  return end;
}

}  // namespace ferry::tiff
