#include "raster/masks.h"

#include <cstring>
#include <numeric>

#include "base/byte_buffer.h"
#include "raster/batch.h"

namespace ferry::raster {
namespace {

// Reads a rectangle of every band of an image into `buffer`, as (band, row, column).
const std::byte* read_all_bands(const Image& image, Interval rows, Interval columns, bool verify, ByteBuffer& buffer) {
  std::vector<uint32_t> bands(image.grid().bands);
  std::iota(bands.begin(), bands.end(), 0);
  const Conversion copy(image, {image.dtype()});
  std::byte* out = buffer.reserve(bands.size() * rows.size() * columns.size() * image.sample_bytes());
  const Steps down{static_cast<int64_t>(rows.begin), rows.size()};
  const Steps across{static_cast<int64_t>(columns.begin), columns.size()};
  const Request request{&image, bands, down, across, &copy, out};
  read_batch({&request, 1}, {.threads = 1, .verify = verify, .poll = poll_this_thread});
  return out;
}

// Fills `out` with a rectangle of a mask, as (band, row, column). `verify` and `buffer` are for `read_all_bands`.
using ComputeMask =
    std::function<void(Interval rows, Interval columns, bool verify, ByteBuffer& buffer, std::byte* out)>;

// A mask that is computed from another image, a rectangle at a time.
class ComputedMask final : public Image {
 public:
  ComputedMask(const Grid& grid, ImagePtr from, ComputeMask compute)
      : Image(grid, DType::kU8), from_(std::move(from)), compute_(std::move(compute)) {}

  std::string name() const override { return from_->name(); }
  bool random_access() const override { return false; }
  bool verifies() const override { return from_->verifies(); }
  std::unique_ptr<ChunkReader> reader() const override { return std::make_unique<Reader>(*this); }

 private:
  class Reader final : public ChunkReader {
   public:
    explicit Reader(const ComputedMask& mask) : mask_(mask) {}

    bool read(const ChunkPart& part, const TakeRows& take) override {
      constexpr uint64_t kSlabPixels = 4 << 20;
      const Window place = mask_.grid().place(part.chunk);
      const auto top = static_cast<uint64_t>(place.row);
      const auto left = static_cast<uint64_t>(place.column);
      const uint64_t width = part.columns.size();
      const uint64_t step = ceil_div(kSlabPixels, width * mask_.from_->grid().bands);
      for (uint64_t row = part.rows.begin; row < part.rows.end; row += step) {
        const Interval rows{row, std::min(row + step, part.rows.end)};
        std::byte* out = result_.reserve(mask_.grid().bands * rows.size() * width);
        mask_.compute_({top + rows.begin, top + rows.end}, {left + part.columns.begin, left + part.columns.end},
                       part.verify, input_, out);
        take({out, rows.size() * width, width, rows, part.columns.begin});
      }
      return true;
    }

   private:
    const ComputedMask& mask_;
    ByteBuffer input_;
    ByteBuffer result_;
  };

  ImagePtr from_;
  ComputeMask compute_;
};

uint64_t under_centre(uint64_t index, uint64_t size, uint64_t full_size) {
  const double place = (static_cast<double>(index) + 0.5) * static_cast<double>(full_size) / static_cast<double>(size);
  return std::min(static_cast<uint64_t>(place), full_size - 1);
}

}  // namespace

ImagePtr downsampled_mask(const ImagePtr& mask, Size size) {
  const Grid full = mask->grid();
  const auto compute = [=](Interval rows, Interval columns, bool verify, ByteBuffer& buffer, std::byte* out) {
    const auto row_of = [&](uint64_t row) { return under_centre(row, size.height, full.size.height); };
    const auto column_of = [&](uint64_t column) { return under_centre(column, size.width, full.size.width); };
    const Interval down{row_of(rows.begin), row_of(rows.end - 1) + 1};
    const Interval across{column_of(columns.begin), column_of(columns.end - 1) + 1};
    const std::byte* pixels = read_all_bands(*mask, down, across, verify, buffer);
    for (uint64_t band = 0; band < full.bands; ++band) {
      for (uint64_t row = rows.begin; row < rows.end; ++row) {
        const std::byte* in = pixels + (band * down.size() + row_of(row) - down.begin) * across.size();
        for (uint64_t column = columns.begin; column < columns.end; ++column)
          *out++ = in[column_of(column) - across.begin];
      }
    }
  };
  constexpr uint64_t kSide = 2048;  // A chunk covers about this many pixels a side of the full mask.
  const Size chunk{ceil_div(kSide * size.height, full.size.height), ceil_div(kSide * size.width, full.size.width)};
  return std::make_shared<ComputedMask>(Grid{full.bands, size, chunk}, mask, compute);
}

ImagePtr color_key_mask(const ImagePtr& image, const std::vector<Number>& color) {
  const auto compute = [=](Interval rows, Interval columns, bool verify, ByteBuffer& buffer, std::byte* out) {
    const size_t count = rows.size() * columns.size();
    const size_t width = image->sample_bytes();
    const std::byte* in = read_all_bands(*image, rows, columns, verify, buffer);
    std::fill_n(out, count, std::byte{0});
    for (const Number& value : color) {
      const std::optional<Sample> key = nodata_sample(value, image->dtype());
      for (size_t i = 0; i < count; ++i, in += width)
        out[i] |= static_cast<std::byte>(!key || std::memcmp(in, key->bytes.data(), width) != 0);
    }
  };
  return std::make_shared<ComputedMask>(Grid{1, image->grid().size, image->grid().chunk}, image, compute);
}

}  // namespace ferry::raster
