// An image that is stored in chunks, which are tiles or strips. A format implements Image and ChunkReader.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "io/read_ahead.h"
#include "tensorferry/raster.h"

namespace ferry::raster {

// Chunks are numbered in row-major order, and band after band if the image is planar.
struct Grid {
  uint32_t bands = 1;
  Size size;
  Size chunk;
  bool planar = false;  // Each chunk holds one band. Otherwise each chunk holds every band.

  uint64_t down() const { return ceil_div(size.height, chunk.height); }
  uint64_t across() const { return ceil_div(size.width, chunk.width); }
  uint32_t chunk_bands() const { return planar ? 1 : bands; }
  uint64_t count() const { return saturating_mul(saturating_mul(down(), across()), bands / chunk_bands()); }
  Shape shape() const { return {bands, size.height, size.width}; }

  // Returns the window that a chunk covers, cut at the image's edges.
  Window place(uint64_t index) const {
    const uint64_t row = index / across() % down() * chunk.height;
    const uint64_t column = index % across() * chunk.width;
    return {static_cast<int64_t>(row), static_cast<int64_t>(column), std::min(chunk.height, size.height - row),
            std::min(chunk.width, size.width - column)};
  }
};

struct Interval {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
  bool empty() const { return begin >= end; }
  bool operator==(const Interval&) const = default;
};

// Returns a box of a tensor of `shape`, which is (band, height, width) or (height, width).
inline Box image_box(const Shape& shape, Interval bands, Interval rows, Interval columns) {
  if (shape.size() == 2) return {{rows.begin, columns.begin}, {rows.size(), columns.size()}};
  return {{bands.begin, rows.begin, columns.begin}, {bands.size(), rows.size(), columns.size()}};
}

// The part of a chunk to read. Rows and columns count from the chunk's corner.
struct ChunkPart {
  uint64_t chunk = 0;
  Interval rows;
  Interval columns;
  bool verify = true;   // Check the chunk's checksum, if decoding reaches it.
  bool to_end = false;  // Decode the chunk to its end, even past the last of `rows`.
};

// Some rows of each of a chunk's bands, in the image's dtype. `data` points at row `rows.begin`, column `first_column`.
struct Planes {
  const std::byte* data = nullptr;
  size_t band_stride = 0;
  size_t row_stride = 0;
  Interval rows;
  uint64_t first_column = 0;
};

using TakeRows = std::function<void(const Planes&)>;

// Each thread needs its own reader.
class ChunkReader {
 public:
  virtual ~ChunkReader() = default;

  // Calls `take` with the part's rows in order, a few at a time. While it decodes other rows, it calls `take` with no
  // rows, so that the caller can poll. Returns false if the chunk was never written.
  virtual bool read(const ChunkPart& part, const TakeRows& take) = 0;
};

// A set of chunks that only grows. It takes no memory until the first is added. Thread-safe, and safe across a fork.
class ChunkSet {
 public:
  explicit ChunkSet(uint64_t count) : count_(count) {}
  ~ChunkSet();

  bool contains(uint64_t chunk) const;
  void add(uint64_t chunk);

 private:
  using Bits = std::vector<std::atomic<uint64_t>>;

  uint64_t count_;
  std::atomic<Bits*> bits_ = nullptr;
};

// An image's nodata: no entry if it has none, one entry for all of its bands, or else an entry for each band.
using BandNodata = std::vector<std::optional<Number>>;

class Image {
 public:
  Image(const Grid& grid, DType dtype, BandNodata nodata = {});
  virtual ~Image();

  const Grid& grid() const { return grid_; }
  DType dtype() const { return dtype_; }
  size_t sample_bytes() const { return Encoding(dtype_).block_bytes(); }
  const BandNodata& band_nodata() const { return nodata_; }
  std::optional<Number> nodata(uint32_t band) const {
    return nodata_.empty() ? std::nullopt : nodata_[nodata_.size() == 1 ? 0 : band];
  }
  // Returns a number that no other image in this process has had.
  uint64_t id() const { return id_; }

  // Returns the image's name for messages.
  virtual std::string name() const = 0;
  // Whether a part can be read alone. Otherwise every row of the chunk above the part has to be decoded too.
  virtual bool random_access() const = 0;
  virtual bool is_remote() const { return false; }
  // Whether reads check checksums.
  virtual bool verifies() const { return true; }
  // Returns the chunks that were decoded to their end without an error. A later read of these may stop early.
  virtual ChunkSet& verified() const { return verified_; }
  // Adds the byte ranges that reading the parts of a remote image will need.
  virtual void list_reads(std::span<const ChunkPart> /*parts*/, ReadList& /*reads*/) const {}
  // The reader must not outlive the image. Throws UnsupportedError if the chunks cannot be decoded.
  virtual std::unique_ptr<ChunkReader> reader() const = 0;

 private:
  Grid grid_;
  DType dtype_;
  BandNodata nodata_;
  uint64_t id_;
  mutable ChunkSet verified_;
};

using ImagePtr = std::shared_ptr<const Image>;

}  // namespace ferry::raster
