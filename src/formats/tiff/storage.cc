#include "formats/tiff/storage.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/limits.h"
#include "io/sources.h"
#include "tensor/geometry.h"

namespace ferry::tiff {
namespace {

constexpr uint64_t kLongestSide = 0xFFFFFFFF;
constexpr uint64_t kLongestRow = 1 << 30;
// A tile of more pixels than this is refused, unless the image fills at least a quarter of it.
constexpr uint64_t kLargestEmptyTile = 8192 * 8192;
constexpr uint64_t kMostPadding = 256 << 20;

constexpr std::pair<uint16_t, std::string_view> kCompressionNames[] = {
    {kNone, "none"},         {2, "ccittrle"},        {3, "ccittfax3"},    {4, "ccittfax4"},
    {kLzw, "lzw"},           {6, "ojpeg"},           {kJpeg, "jpeg"},     {kDeflate, "deflate"},
    {kPackBits, "packbits"}, {32809, "thunderscan"}, {32909, "pixarlog"}, {kOldDeflate, "deflate"},
    {33003, "jpeg2000"},     {33005, "jpeg2000"},    {34661, "jbig"},     {34676, "sgilog"},
    {34677, "sgilog24"},     {34712, "jpeg2000"},    {kLerc, "lerc"},     {kLzma, "lzma"},
    {34933, "png"},          {kZstd, "zstd"},        {kWebp, "webp"},     {50002, "jpegxl"},
    {52546, "jpegxl"},
};

// Reads a directory into a Storage, one concern at a time.
class StorageParser {
 public:
  StorageParser(const Directory& directory, Storage& storage) : directory_(directory), storage_(storage) {}

  void parse() {
    parse_grid();
    parse_samples();
    check_sizes();
    parse_codec();
    parse_chunk_lists();
  }

 private:
  template <class Exception = FormatError, class... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) const {
    fail_in<Exception>(*storage_.source, "{} {}", storage_.label.empty() ? "the image" : storage_.label,
                       fmt::format(format, std::forward<Args>(args)...));
  }

  uint64_t positive(Tag tag, std::string_view what, uint64_t most, std::optional<uint64_t> by_default = {}) const {
    const std::optional<uint64_t> value = directory_.find(tag) != nullptr ? directory_.integer(tag) : by_default;
    if (!value) fail("has no {}", what);
    if (*value == 0 || *value > most) fail("has an impossible {}, {}", what, *value);
    return *value;
  }

  template <class Code>
  Code code(Tag tag, Code by_default) const {
    return static_cast<Code>(std::min<uint64_t>(directory_.integer(tag).value_or(by_default), 0xFFFF));
  }

  // Returns the value of a tag that has one for each sample, and requires that they all agree.
  uint64_t shared_value(Tag tag, std::string_view what) const {
    std::vector<uint64_t> values = directory_.integers(tag);
    values.resize(std::clamp<size_t>(values.size(), 1, storage_.grid.bands), 1);
    if (std::ranges::count(values, values[0]) != std::ssize(values))
      fail<UnsupportedError>("has bands that differ in their {}", what);
    return std::min<uint64_t>(values[0], 0xFFFF);
  }

  void parse_grid() {
    raster::Grid& grid = storage_.grid;
    grid.size = {positive(Tag::kImageLength, "height", kLongestSide),
                 positive(Tag::kImageWidth, "width", kLongestSide)};
    grid.bands = static_cast<uint32_t>(positive(Tag::kSamplesPerPixel, "number of bands", 0xFFFF, 1));
    grid.planar = grid.bands > 1 && positive(Tag::kPlanarConfiguration, "planar configuration", 2, 1) == 2;
    if (directory_.integer(Tag::kImageDepth).value_or(1) > 1)
      fail<UnsupportedError>("is a volume, which is not supported");
    storage_.tiled = directory_.find(Tag::kTileWidth) != nullptr;
    if (storage_.tiled) {
      grid.chunk = {positive(Tag::kTileLength, "tile height", kLongestSide),
                    positive(Tag::kTileWidth, "tile width", kLongestSide)};
      storage_.padded_height = grid.chunk.height;
    } else {
      const uint64_t rows = directory_.integer(Tag::kRowsPerStrip).value_or(0);
      storage_.padded_height = rows == 0 ? grid.size.height : rows;
      grid.chunk = {std::min(storage_.padded_height, grid.size.height), grid.size.width};
    }
  }

  void parse_samples() {
    const auto format = static_cast<SampleFormat>(shared_value(Tag::kSampleFormat, "sample format"));
    const SampleType type{format == kVoid ? kUnsigned : format,
                          static_cast<uint32_t>(shared_value(Tag::kBitsPerSample, "bits per sample"))};
    if (type.bits == 0) fail("has samples of 0 bits");
    const std::optional<DType> dtype = dtype_for(type);
    if (!dtype) {
      fail<UnsupportedError>("has samples of {} bits in sample format {}, which no dtype holds", type.bits,
                             static_cast<int>(format));
    }
    storage_.rows = {type, *dtype, storage_.grid.chunk_bands(), directory_.parser().big_endian()};
  }

  void check_sizes() {
    const raster::Grid& grid = storage_.grid;
    if (!checked_nbytes(grid.shape(), storage_.rows.dtype))
      fail("has an impossible shape, {}", format_shape(grid.shape()));
    const uint64_t pixel_bytes = Encoding(storage_.rows.dtype).nbytes(grid.chunk_bands());
    const uint64_t row_bytes = grid.chunk.width * pixel_bytes;
    const Window first = grid.place(0);
    if (grid.chunk.height * grid.chunk.width > std::max(kLargestEmptyTile, 4 * first.height * first.width)) {
      fail("has tiles of {} by {}, which is impossible for {} by {} pixels", grid.chunk.height, grid.chunk.width,
           grid.size.height, grid.size.width);
    }
    if (row_bytes > kLongestRow) fail<LimitError>("has rows of {}; the limit is 1 GiB", format_size(row_bytes));
    if (storage_.tiled) {
      check_expansion(directory_.parser().options().limits, storage_.source->name(), storage_.source->size(),
                      row_bytes * grid.chunk.height);
    }
    // RowsPerStrip may be far more than the height.
    if (saturating_mul(storage_.padded_height, row_bytes) > kMostPadding) storage_.padded_height = grid.chunk.height;
  }

  void parse_codec() {
    const Compression compression = storage_.compression = code(Tag::kCompression, kNone);
    storage_.photometric = code(Tag::kPhotometric, kMinIsBlack);
    const bool is_image_codec = compression == kJpeg || compression == kWebp || compression == kLerc;

    if (!is_image_codec && compression != kNone) storage_.rows.predictor = code(Tag::kPredictor, kNoPredictor);
    storage_.reversed_bits = compression != kJpeg && directory_.integer(Tag::kFillOrder) == 2;
    storage_.subsampled = storage_.photometric == kYCbCr && storage_.grid.bands >= 3 &&
                          directory_.integers(Tag::kYCbCrSubsampling) != std::vector<uint64_t>{1, 1};
    const std::vector<uint64_t> extra = directory_.integers(Tag::kExtraSamples);
    storage_.last_is_alpha = !extra.empty() && (extra.back() == 1 || extra.back() == 2);
    if (compression == kJpeg) storage_.jpeg_tables = directory_.bytes(Tag::kJpegTables);
    if (const auto lerc = directory_.integers(Tag::kLercParameters); lerc.size() > 1) storage_.lerc_wrapper = lerc[1];
  }

  void parse_chunk_lists() {
    // Old writers list tiles in the StripOffsets and StripByteCounts tags, so either pair of tags is accepted.
    const auto either = [&](Tag of_tiles, Tag of_strips) {
      const Field* field = directory_.find(storage_.tiled ? of_tiles : of_strips);
      return field != nullptr ? field : directory_.find(storage_.tiled ? of_strips : of_tiles);
    };
    const Field* offsets = either(Tag::kTileOffsets, Tag::kStripOffsets);
    const Field* sizes = either(Tag::kTileByteCounts, Tag::kStripByteCounts);
    const uint64_t count = storage_.grid.count();
    const uint64_t listed = offsets == nullptr ? 0 : std::min(offsets->count, sizes != nullptr ? sizes->count : count);
    if (offsets == nullptr || listed < count) {
      fail("of shape {} needs {}, but lists {}", format_shape(storage_.grid.shape()),
           count_of(count, storage_.tiled ? "tile" : "strip"), with_commas(listed));
    }
    check_tile_count(directory_.parser().options().limits, storage_.source->name(), count);
    storage_.offsets = {directory_, *offsets, count};
    if (sizes != nullptr) storage_.sizes.emplace(directory_, *sizes, count);
    if (sizes == nullptr && storage_.compression != kNone && count > 1) fail("does not give the sizes of its data");
  }

  const Directory& directory_;
  Storage& storage_;
};

}  // namespace

ChunkList::ChunkList(const Directory& directory, const Field& field, uint64_t count)
    : type_(field.type), big_endian_(directory.parser().big_endian()), offset_(field.offset) {
  constexpr uint64_t kMostLoaded = 1 << 20;
  if (!is_integer(type_)) directory.fail_type(field);
  Field needed = field;
  needed.count = count;
  size_ = saturating_mul(count, size_of(type_));
  directory.parser().require(offset_, size_, "the list of tiles or strips");
  if (size_ <= kMostLoaded) loaded_ = directory.stored(needed);
}

uint64_t ChunkList::at(const Source& source, uint64_t index, Page& page) const {
  constexpr uint64_t kPageBytes = 4096;
  const uint64_t place = index * size_of(type_);
  if (!loaded_.empty()) return integer_at(&bytes_of(loaded_)[place], type_, big_endian_);
  if (const uint64_t start = place / kPageBytes * kPageBytes; page.bytes.empty() || page.start != start)
    page = {start, read_string(source, offset_ + start, std::min(kPageBytes, size_ - start))};
  return integer_at(&bytes_of(page.bytes)[place - page.start], type_, big_endian_);
}

Storage::Storage(const Directory& directory, std::string what)
    : source(directory.parser().source()), label(std::move(what)), verify(directory.parser().options().verify) {
  StorageParser(directory, *this).parse();
}

std::string Storage::compression_name() const {
  if (compression == kLerc && lerc_wrapper != 0) return lerc_wrapper == 1 ? "lerc_deflate" : "lerc_zstd";
  for (const auto& [code, name] : kCompressionNames) {
    if (code == compression) return std::string(name);
  }
  return fmt::format("compression {}", static_cast<int>(compression));
}

std::string Storage::chunk_name(uint64_t chunk) const {
  const Window place = grid.place(chunk);
  return fmt::format("{} {} ({}row {}{}){}{}", tiled ? "tile" : "strip", chunk,
                     grid.planar ? fmt::format("band {}, ", chunk / (grid.down() * grid.across())) : "", place.row,
                     tiled ? fmt::format(", column {}", place.column) : "", label.empty() ? "" : " of ", label);
}

ByteRange ChunkLocator::locate(uint64_t chunk) {
  const Source& source = *storage_.source;
  const std::optional<ChunkList>& sizes = storage_.sizes;
  const auto name = [&] { return storage_.chunk_name(chunk); };
  ByteRange range{storage_.offsets.at(source, chunk, offsets_), sizes ? sizes->at(source, chunk, sizes_) : 0};
  const bool size_unknown = range.size == 0 && range.offset != 0 && (!sizes || storage_.grid.count() == 1);
  if (range.size == 0 && !size_unknown) return range;
  if (range.offset == 0) fail_in(source, "{} is corrupt: it has a size, but no offset", name());
  range.offset = saturating_add(range.offset, storage_.frame_offset);

  if (storage_.compression == kNone && !storage_.subsampled) {
    const uint64_t needed = storage_.grid.place(chunk).height * storage_.row_bytes();
    if (range.size < needed && !size_unknown)
      fail_in(source, "{} is corrupt: it has {} bytes, and its pixels need {}", name(), range.size, needed);
    range.size = needed;
  } else if (size_unknown) {
    range.size = std::max(source.size(), saturating_add(range.offset, 1)) - range.offset;
  }
  if (const uint64_t end = saturating_add(range.offset, range.size); end > source.size() || range.size == 0)
    fail_truncated(source, name(), end);
  return range;
}

}  // namespace ferry::tiff
