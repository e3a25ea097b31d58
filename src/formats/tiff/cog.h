// Writes a Cloud-Optimized GeoTIFF (COG) in two steps. The smallest overview comes first in the file but is made last,
// so `encode_tiles` compresses all tiles into a temporary file, and `assemble` copies them out in order.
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
  // If set, some of the image's pixels are inspected, and this replaces `resampling` if they may be class labels.
  std::optional<Resampling> resampling_for_labels;
  std::optional<Number> nodata;
  bool has_mask = false;
  bool bigtiff = false;
  MetadataTags tags;

  uint64_t tile_bytes() const { return levels[0].chunk.height * rows.row_bytes(levels[0].chunk.width); }
};

// The byte range of each tile of one level.
struct LevelTiles {
  std::vector<ByteRange> image;
  std::vector<ByteRange> mask;
};

struct EncodedTiles {
  std::unique_ptr<Spill> spill;
  std::vector<LevelTiles> levels;
};

// `packing.tensors` holds the image, and then its mask if it has one.
EncodedTiles encode_tiles(const CogPlan& plan, const Packing& packing);

// Writes the directories and the tiles to the sink, and returns the size of the file.
uint64_t assemble(const CogPlan& plan, const EncodedTiles& tiles, const Packing& packing);

// Returns the paths of the stale sidecars: existing files, such as an old .aux.xml or .ovr, that GDAL would wrongly
// apply to a new TIFF at `path`. Sidecars that may belong to another image are not listed.
std::vector<std::string> stale_sidecars(const std::string& path);

// Checks the sidecars that `stale_sidecars` does not list, which stay in place. Refuses through `inexact` if one would
// change the new TIFF's georeferencing, nodata or mask. `written` is the new TIFF's metadata.
void check_kept_sidecars(const std::string& path, const CogPlan& plan, const Metadata& written,
                         const Leniency& leniency);

}  // namespace ferry::tiff
