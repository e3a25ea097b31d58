// Chunks of any images, still compressed, as the strips of one small TIFF. Another decoder then needs only those bytes,
// takes them all in one batch, and never sees a file's own directories.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/workers.h"
#include "formats/tiff/storage.h"

namespace ferry::tiff {

// Empty if its chunks can go in a mosaic, and every decoder gives the same samples for them.
std::string why_no_mosaic(const Storage& storage);

// "deflate, predictor 2, 3 x u8". Chunks of one kind and one size can share a mosaic.
std::string chunk_kind(const Storage& storage);

class Mosaic {
 public:
  // The decoded size of a whole chunk. Chunk i of the mosaic starts i times as far into its image.
  static uint64_t chunk_bytes(const Storage& storage) { return storage.grid.chunk.height * storage.row_bytes(); }

  // False if it is of another kind or size, or the mosaic is full. The storage must outlive this object.
  bool add(const Storage& from, uint64_t chunk, ByteRange range);

  // The rest need a chunk.
  const Storage& storage() const { return *strips_.front().storage; }
  uint64_t decoded_size() const { return strips_.size() * chunk_bytes(storage()); }
  uint64_t file_size() const { return header().size() + stored_size_; }
  // False if a chunk turns out to be in LZW's old dialect, which few decoders know.
  bool write(std::span<std::byte> file, unsigned threads, const Poll& poll) const;

 private:
  struct Strip {
    const Storage* storage;
    ByteRange range;
    uint64_t offset;  // After the header.
    uint64_t size;    // More than the range, for an uncompressed tile that overhangs its image.
  };

  std::string header() const;

  std::vector<Strip> strips_;
  uint64_t stored_size_ = 0;
  uint64_t height_ = 0;
};

}  // namespace ferry::tiff
