// A mosaic is a small TIFF in memory whose strips are compressed chunks from any number of images. It lets nvTIFF
// decode just the chunks that a read needs, in one batch, without ever parsing a user's directories.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/workers.h"
#include "formats/tiff/storage.h"

namespace ferry::tiff {

// Returns why the image's chunks cannot go in a mosaic, or an empty string if they can. Only chunks that every decoder
// turns into the same pixels qualify, so lossy codecs do not.
std::string why_no_mosaic(const Storage& storage);

// Returns a text such as "deflate, predictor 2, 3 x u8". Chunks of one kind and one size can share a mosaic.
std::string chunk_kind(const Storage& storage);

class Mosaic {
 public:
  // Returns the decoded size of a whole chunk. In the decoded mosaic, chunk i starts at byte i * chunk_bytes.
  static uint64_t chunk_bytes(const Storage& storage) { return storage.grid.chunk.height * storage.row_bytes(); }

  // Returns false if the chunk is of another kind or size, or the mosaic is full. `from` must outlive the mosaic.
  bool add(const Storage& from, uint64_t chunk, ByteRange range);

  // The methods below require at least one chunk.
  const Storage& storage() const { return *strips_.front().storage; }
  uint64_t decoded_size() const { return strips_.size() * chunk_bytes(storage()); }
  uint64_t file_size() const { return header().size() + stored_size_; }
  // Fills `file` with the TIFF. Returns false if a chunk is in old-style LZW, which few decoders know.
  bool write(std::span<std::byte> file, unsigned threads, const Poll& poll) const;

 private:
  struct Strip {
    const Storage* storage;
    ByteRange range;
    uint64_t offset;  // Counted from the end of the header.
    uint64_t size;    // Exceeds `range.size` for an uncompressed tile that overhangs its image.
  };

  std::string header() const;

  std::vector<Strip> strips_;
  uint64_t stored_size_ = 0;
  uint64_t height_ = 0;
};

}  // namespace ferry::tiff
