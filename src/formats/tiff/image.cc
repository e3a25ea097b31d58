// Reads the rows of a tile or a strip. An uncompressed chunk is read only where it is needed. A compressed chunk is
// decoded from its top, in slabs. Either way, RowUnpacker turns the stored rows into planes a few rows at a time.
#include "formats/tiff/image.h"

#include "base/fail.h"
#include "codecs/chunk_decoder.h"

namespace ferry::tiff {
namespace {

using raster::ChunkPart;
using raster::Interval;
using raster::TakeRows;

// Rows come from the codec in slabs that fit the second-level cache, and are unpacked in batches that fit the first.
constexpr uint64_t kSlabBytes = 256 << 10;
constexpr uint64_t kBatchBytes = 12 << 10;

// Returns how many rows make up `bytes`, rounded up.
uint64_t rows_in(uint64_t bytes, uint64_t row_bytes) { return ceil_div(bytes, std::max<uint64_t>(row_bytes, 1)); }

class Reader final : public raster::ChunkReader {
 public:
  // `decoder` is null if the chunks are uncompressed.
  Reader(const Storage& storage, std::unique_ptr<ChunkDecoder> decoder)
      : storage_(storage), locator_(storage), unpacker_(storage.rows), decoder_(std::move(decoder)) {}

  bool read(const ChunkPart& part, const TakeRows& take) override {
    const ByteRange range = locator_.locate(part.chunk);
    if (range.size == 0) return false;
    try {
      decoder_ ? decode(range, part, take) : read_plain(range, part, take);
    } catch (const BadChunk& error) {
      fail_in(*storage_.source, "{} is corrupt: {}", storage_.chunk_name(part.chunk), printable(error.what()));
    }
    return true;
  }

 private:
  void unpack(const std::byte* stored, Interval rows, Interval columns, const TakeRows& take) {
    const uint64_t row_bytes = storage_.rows.row_bytes(columns.size());
    const uint64_t step = rows_in(kBatchBytes, row_bytes);
    for (uint64_t row = rows.begin; row < rows.end; row += step, stored += step * row_bytes) {
      raster::Planes planes = unpacker_.unpack(stored, {row, std::min(row + step, rows.end)}, columns.size());
      planes.first_column = columns.begin;
      take(planes);
    }
  }

  void read_plain(ByteRange range, const ChunkPart& part, const TakeRows& take) {
    constexpr uint64_t kLeastSkippedBytes = 8 << 10;
    const RowFormat& format = storage_.rows;
    const uint64_t stride = storage_.row_bytes();
    // Samples may be packed in bits, but every eighth pixel starts on a byte.
    Interval columns{part.columns.begin / 8 * 8, part.columns.end};
    const bool row_by_row = stride - format.row_bytes(columns.size()) > kLeastSkippedBytes;
    if (!row_by_row) columns = {0, storage_.grid.chunk.width};

    const uint64_t row_bytes = format.row_bytes(columns.size());
    const uint64_t step = rows_in(kSlabBytes / 2, row_bytes);
    for (uint64_t row = part.rows.begin; row < part.rows.end; row += step) {
      const Interval rows{row, std::min(row + step, part.rows.end)};
      std::byte* slab = slab_.reserve(rows.size() * row_bytes);
      const uint64_t offset = range.offset + row * stride + format.row_bytes(columns.begin);
      for (uint64_t i = 0; i < (row_by_row ? rows.size() : 1); ++i) {
        storage_.source->read(offset + i * stride, {slab + i * row_bytes, (row_by_row ? 1 : rows.size()) * row_bytes});
      }
      unpack(slab, rows, columns, take);
    }
  }

  void decode(ByteRange range, const ChunkPart& part, const TakeRows& take) {
    const uint64_t row_bytes = storage_.row_bytes();
    const uint64_t decoded_size = storage_.padded_height * row_bytes;
    const uint64_t height = storage_.grid.place(part.chunk).height;
    const uint64_t end = part.to_end ? height : part.rows.end;
    // No codec stores a chunk in more bytes than this. Without the bound, a file whose chunks all point into one huge
    // stream would take quadratic time to read.
    const uint64_t most_stored = 4 * decoded_size + (storage_.compression == kJpeg ? 1 << 20 : 64 << 10);
    decoder_->start({storage_.source.get(), range.offset, std::min(range.size, most_stored), storage_.reversed_bits,
                     decoded_size, end == height, part.verify});

    const uint64_t step = rows_in(kSlabBytes, row_bytes);
    for (uint64_t row = 0; row < end; row += step) {
      const uint64_t count = std::min(step, end - row);
      const std::byte* slab = decoder_->next(count * row_bytes);
      const Interval wanted{std::max(row, part.rows.begin), std::min(row + count, part.rows.end)};
      if (wanted.empty()) {
        take({});
      } else {
        unpack(slab + (wanted.begin - row) * row_bytes, wanted, {0, storage_.grid.chunk.width}, take);
      }
    }
    if (end == height) decoder_->finish();
  }

  const Storage& storage_;
  ChunkLocator locator_;
  RowUnpacker unpacker_;
  std::unique_ptr<ChunkDecoder> decoder_;
  ByteBuffer slab_;
};

[[noreturn]] void fail_unsupported(const Storage& storage, std::string_view what) {
  fail_in<UnsupportedError>(*storage.source,
                            "{} has {}, which tensorferry does not decode; rewrite the file, for example with "
                            "`gdal_translate -co COMPRESS=DEFLATE`",
                            storage.label.empty() ? "the image" : storage.label, what);
}

std::unique_ptr<ChunkDecoder> decoder_for(const Storage& storage) {
  const RowFormat& rows = storage.rows;
  const PixelLayout layout{storage.grid.chunk.width, storage.padded_height, rows.samples, rows.dtype};
  const auto require = [&](bool supported) {
    if (supported) return;
    fail_unsupported(storage, fmt::format("{} compression of {}-bit samples, {} to a pixel", storage.compression_name(),
                                          rows.type.bits, rows.samples));
  };
  switch (storage.compression) {
    case kNone: return copying_decoder();
    case kDeflate:
    case kOldDeflate: return zlib_decoder(rows.type.bits == 8);
    case kLzw: return lzw_decoder();
    case kPackBits: return packbits_decoder();
    case kZstd: return zstd_decoder();
    case kLzma: return xz_decoder();
    case kJpeg:
      require(rows.type.bits == 8);
      return jpeg_decoder(layout, storage.jpeg_tables, storage.photometric == kYCbCr && rows.samples == 3);
    case kWebp: require(rows.type.bits == 8 && (rows.samples == 3 || rows.samples == 4)); return webp_decoder(layout);
    case kLerc:
      require(rows.type.bits == 8 * Encoding(rows.dtype).block_bytes() && storage.lerc_wrapper <= 2);
      // libtiff swaps a big-endian file's bytes before LERC encodes them, and so loses any float whose swapped bytes
      // are a NaN.
      if (rows.big_endian && rows.type.format == kFloat) fail_unsupported(storage, "big-endian floats in LERC");
      return lerc_decoder(layout,
                          storage.lerc_wrapper == 0   ? nullptr
                          : storage.lerc_wrapper == 1 ? zlib_decoder(false)
                                                      : zstd_decoder(),
                          storage.last_is_alpha);
    default:
      fail_unsupported(storage, fmt::format("the codec {} (number {})", quote(storage.compression_name()),
                                            static_cast<int>(storage.compression)));
  }
}

}  // namespace

void Image::list_reads(std::span<const ChunkPart> parts, ReadList& reads) const {
  constexpr uint64_t kLargeChunkBytes = 4 << 20;
  ChunkLocator locator(storage_);
  for (const ChunkPart& part : parts) {
    ByteRange range = locator.locate(part.chunk);
    if (range.size == 0) continue;
    if (random_access()) {
      range = {range.offset + part.rows.begin * storage_.row_bytes(), part.rows.size() * storage_.row_bytes()};
    } else if (range.size > kLargeChunkBytes && !part.to_end) {  // The decoder stops at the part's last row.
      const uint64_t share = ceil_div(range.size, grid().place(part.chunk).height) * part.rows.end;
      range.size = std::min(range.size, share + kLargeChunkBytes / 4);
    }
    reads.add(storage_.source, range.offset, range.size);
  }
}

std::unique_ptr<raster::ChunkReader> Image::reader() const {
  std::unique_ptr<ChunkDecoder> decoder = random_access() ? nullptr : decoder_for(storage_);
  if (storage_.subsampled && (storage_.compression != kJpeg || storage_.grid.planar))
    fail_unsupported(storage_, "subsampled YCbCr pixels outside interleaved JPEG");
  // GDAL reverses the bytes of big-endian 24-bit integers and other programs do not, so neither reading is safe.
  if (const RowFormat& rows = storage_.rows; rows.big_endian && rows.type.bits == 24 && rows.type.format != kFloat)
    fail_unsupported(storage_, "big-endian integers of 24 bits");
  if (!storage_.rows.allows_predictor()) {
    fail_unsupported(storage_,
                     fmt::format("predictor {} on {}-bit samples of {}", static_cast<int>(storage_.rows.predictor),
                                 storage_.rows.type.bits, dtype_name(dtype())));
  }
  return std::make_unique<Reader>(storage_, std::move(decoder));
}

}  // namespace ferry::tiff
