// How and where one directory's pixels are stored.
#pragma once

#include <memory>
#include <string>

#include "formats/tiff/directory.h"
#include "formats/tiff/samples.h"
#include "io/read_ahead.h"
#include "raster/image.h"

namespace ferry::tiff {

// The list of the chunks' offsets, or of their sizes. A list of over 1 MiB stays in the file, and is read 4 KiB at a
// time.
class ChunkList {
 public:
  struct Page {
    uint64_t start = 0;  // The offset of `bytes` within the list.
    std::string bytes;
  };

  ChunkList() = default;
  ChunkList(const Directory& directory, const Field& field, uint64_t count);

  // `page` is the caller's cache of the part of this list that was read last.
  uint64_t at(const Source& source, uint64_t index, Page& page) const;

 private:
  Type type_ = Type::kLong;
  bool big_endian_ = false;
  uint64_t offset_ = 0;
  uint64_t size_ = 0;
  std::string loaded_;
};

// The constructor checks the tags for sense and against the limits. An unsupported codec or predictor is reported only
// when pixels are read.
struct Storage {
  // Throws UnsupportedError for samples that no dtype holds.
  Storage(const Directory& directory, std::string what);

  // Returns a name such as "deflate", "lerc_zstd" or "ccittfax4", or for an unknown codec "compression 9".
  std::string compression_name() const;
  // Returns a name for messages, such as "tile 7 (row 1024, column 512) of overview 0".
  std::string chunk_name(uint64_t chunk) const;
  uint64_t row_bytes() const { return rows.row_bytes(grid.chunk.width); }

  std::shared_ptr<const Source> source;
  std::string label;  // Names the image in messages. It is empty for the first page's image.
  raster::Grid grid;
  bool tiled = false;
  uint64_t padded_height = 0;  // The most rows that a chunk may hold.
  RowFormat rows;
  bool reversed_bits = false;
  bool verify = true;

  Compression compression = kNone;
  Photometric photometric = kMinIsBlack;
  bool subsampled = false;
  bool last_is_alpha = false;
  uint64_t lerc_wrapper = 0;  // The compression on top of LERC: 0 for none, 1 for Deflate, 2 for ZSTD.
  std::string jpeg_tables;

  ChunkList offsets;
  uint64_t frame_offset = 0;       // Added to each offset, for a further frame of a stack that has one directory.
  std::optional<ChunkList> sizes;  // Some old writers leave the sizes out.
};

// Finds chunks in the file. Not thread-safe.
class ChunkLocator {
 public:
  explicit ChunkLocator(const Storage& storage) : storage_(storage) {}

  // The range has size 0 if the chunk was never written. Throws FormatError unless the range lies inside the source.
  ByteRange locate(uint64_t chunk);

 private:
  const Storage& storage_;
  ChunkList::Page offsets_;
  ChunkList::Page sizes_;
};

}  // namespace ferry::tiff
