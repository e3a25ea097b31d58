// Writing a Cloud-Optimized GeoTIFF. Its smallest overview comes first and is made last, so all tiles are compressed
// into a temporary file, and then copied out in order behind the directories.
#pragma once

#include <memory>
#include <vector>

#include "formats/tiff/geo/geo.h"
#include "formats/tiff/samples.h"
#include "formats/tiff/storage.h"
#include "io/spill.h"
#include "plan/layout.h"
#include "raster/image.h"

namespace ferry::tiff {

struct CogPlan {
  std::vector<raster::Grid> levels;  // The image, then its overviews.
  RowFormat rows;
  Compression compression = kDeflate;
  int compression_level = 0;
  Resampling resampling = Resampling::kAverage;
  // What takes the place of `resampling` if the pixels may be class labels. Empty if the choice is already made.
  std::optional<Resampling> resampling_for_labels;
  std::optional<Number> nodata;
  bool has_mask = false;
  bool bigtiff = false;
  Description description;

  uint64_t tile_bytes() const { return levels[0].chunk.height * rows.row_bytes(levels[0].chunk.width); }
};

// Where the tiles of one level lie.
struct LevelTiles {
  std::vector<ByteRange> image;
  std::vector<ByteRange> mask;
};

struct EncodedTiles {
  std::unique_ptr<Spill> spill;
  std::vector<LevelTiles> levels;
};

// The tensors are the image, and its mask if it has one.
EncodedTiles encode_tiles(const CogPlan& plan, const Packing& packing);

// Returns the size of the file.
uint64_t assemble(const CogPlan& plan, const EncodedTiles& tiles, const Packing& packing);

}  // namespace ferry::tiff
