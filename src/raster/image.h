// An image that is stored in chunks: tiles or strips. A format implements these two classes.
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
  bool planar = false;  // If not, a chunk holds every band.

  uint64_t down() const { return ceil_div(size.height, chunk.height); }
  uint64_t across() const { return ceil_div(size.width, chunk.width); }
  uint32_t chunk_bands() const { return planar ? 1 : bands; }
  uint64_t count() const { return saturating_mul(saturating_mul(down(), across()), bands / chunk_bands()); }
  Shape shape() const { return {bands, size.height, size.width}; }

  // Where a chunk lies, without what overhangs the image.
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

// Rows and columns count from the chunk's corner.
struct ChunkPart {
  uint64_t chunk = 0;
  Interval rows;
  Interval columns;
  bool verify = true;   // Checks the chunk's checksum, if the decoder gets to it.
  bool to_end = false;  // Decodes the chunk to its end, even below the last of `rows`.
};

// Some rows of a chunk's bands, in the image's dtype. `data` is at `rows.begin` and `first_column`.
struct Planes {
  const std::byte* data = nullptr;
  size_t band_stride = 0;
  size_t row_stride = 0;
  Interval rows;
  uint64_t first_column = 0;
};

// For one thread.
class ChunkReader {
 public:
  virtual ~ChunkReader() = default;

  // Hands `take` the part's rows in order, a few at a time, and no rows now and then while it makes its way to them.
  // False if the chunk was never written.
  virtual bool read(const ChunkPart& part, const std::function<void(const Planes&)>& take) = 0;
};

// A set of chunks that only grows. It takes no memory until the first is added. Thread-safe, and safe across a fork.
class ChunkSet {
 public:
  explicit ChunkSet(uint64_t count) : count_(count) {}
  ChunkSet(const ChunkSet&) = delete;
  ChunkSet& operator=(const ChunkSet&) = delete;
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
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;
  virtual ~Image();

  const Grid& grid() const { return grid_; }
  DType dtype() const { return dtype_; }
  size_t sample_bytes() const { return Encoding(dtype_).block_bytes(); }
  const BandNodata& band_nodata() const { return nodata_; }
  std::optional<Number> nodata(uint32_t band) const {
    return nodata_.empty() ? std::nullopt : nodata_[nodata_.size() == 1 ? 0 : band];
  }
  // No other image of the process has had it.
  uint64_t id() const { return id_; }

  // What messages call it.
  virtual std::string name() const = 0;
  // If so, a part costs only its own pixels. If not, it costs every row of the chunk down to its last.
  virtual bool random_access() const = 0;
  virtual bool is_remote() const { return false; }
  // If false, no read checks a checksum.
  virtual bool verifies() const { return true; }
  // The chunks that were decoded to their end and found sound. A later read may stop early in those.
  virtual ChunkSet& verified() const { return verified_; }
  // Adds what reading those parts of a remote image will need.
  virtual void list_reads(std::span<const ChunkPart> /*parts*/, ReadList& /*reads*/) const {}
  // It must not outlive the image. Throws UnsupportedError if the chunks cannot be decoded.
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
