#include "raster/masks.h"

#include <cstring>
#include <numeric>

#include "base/byte_buffer.h"
#include "raster/batch.h"

namespace ferry::raster {
namespace {

// A mask that is computed from another image, a rectangle at a time.
class ComputedMask : public Image {
 public:
  ComputedMask(const Grid& grid, ImagePtr from) : Image(grid, DType::kU8), from_(std::move(from)) {}

  std::string name() const final { return from_->name(); }
  bool random_access() const final { return false; }
  bool verifies() const final { return from_->verifies(); }
  std::unique_ptr<ChunkReader> reader() const final { return std::make_unique<Reader>(*this); }

 protected:
  const Image& from() const { return *from_; }

  // Reads a rectangle of every band of the source image, as (band, row, column).
  const std::byte* read_from(Interval rows, Interval columns, bool verify, ByteBuffer& buffer) const {
    std::vector<uint32_t> bands(from_->grid().bands);
    std::iota(bands.begin(), bands.end(), 0);
    const Conversion copy(*from_, {from_->dtype()});
    std::byte* out = buffer.reserve(bands.size() * rows.size() * columns.size() * from_->sample_bytes());
    const Request request{from_.get(),
                          bands,
                          {static_cast<int64_t>(rows.begin), rows.size()},
                          {static_cast<int64_t>(columns.begin), columns.size()},
                          &copy,
                          out};
    read_batch({&request, 1}, {.threads = 1, .verify = verify, .poll = poll_this_thread});
    return out;
  }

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
      const uint64_t step = ceil_div(kSlabPixels, width * mask_.from().grid().bands);
      for (uint64_t row = part.rows.begin; row < part.rows.end; row += step) {
        const Interval rows{row, std::min(row + step, part.rows.end)};
        std::byte* out = result_.reserve(mask_.grid().bands * rows.size() * width);
        mask_.compute({top + rows.begin, top + rows.end}, {left + part.columns.begin, left + part.columns.end},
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

  // Fills `out` as (band, row, column). `buffer` is for `read_from`.
  virtual void compute(Interval rows, Interval columns, bool verify, ByteBuffer& buffer, std::byte* out) const = 0;

  ImagePtr from_;
};

class DownsampledMask final : public ComputedMask {
 public:
  DownsampledMask(const ImagePtr& mask, Size size) : ComputedMask(grid_for(mask->grid(), size), mask) {}

 private:
  // A chunk covers about 2,048 pixels a side of the full mask.
  static Grid grid_for(const Grid& full, Size size) {
    constexpr uint64_t kSide = 2048;
    return {full.bands,
            size,
            {ceil_div(kSide * size.height, full.size.height), ceil_div(kSide * size.width, full.size.width)}};
  }

  static uint64_t under_centre(uint64_t index, uint64_t size, uint64_t full_size) {
    const double place =
        (static_cast<double>(index) + 0.5) * static_cast<double>(full_size) / static_cast<double>(size);
    return std::min(static_cast<uint64_t>(place), full_size - 1);
  }

  void compute(Interval rows, Interval columns, bool verify, ByteBuffer& buffer, std::byte* out) const override {
    const auto row_of = [&](uint64_t row) { return under_centre(row, grid().size.height, from().grid().size.height); };
    const auto column_of = [&](uint64_t column) {
      return under_centre(column, grid().size.width, from().grid().size.width);
    };
    const Interval down{row_of(rows.begin), row_of(rows.end - 1) + 1};
    const Interval across{column_of(columns.begin), column_of(columns.end - 1) + 1};
    const std::byte* full = read_from(down, across, verify, buffer);
    for (uint64_t band = 0; band < grid().bands; ++band) {
      for (uint64_t row = rows.begin; row < rows.end; ++row) {
        const std::byte* in = full + (band * down.size() + row_of(row) - down.begin) * across.size();
        for (uint64_t column = columns.begin; column < columns.end; ++column)
          *out++ = in[column_of(column) - across.begin];
      }
    }
  }
};

class ColorKeyMask final : public ComputedMask {
 public:
  ColorKeyMask(const ImagePtr& image, const std::vector<Number>& color)
      : ComputedMask({1, image->grid().size, image->grid().chunk}, image) {
    for (const Number& value : color) color_.push_back(nodata_sample(value, image->dtype()));
  }

 private:
  void compute(Interval rows, Interval columns, bool verify, ByteBuffer& buffer, std::byte* out) const override {
    const size_t count = rows.size() * columns.size();
    const size_t width = from().sample_bytes();
    const std::byte* in = read_from(rows, columns, verify, buffer);
    std::fill_n(out, count, std::byte{0});
    for (const std::optional<Sample>& key : color_) {
      for (size_t i = 0; i < count; ++i, in += width)
        out[i] |= static_cast<std::byte>(!key || std::memcmp(in, key->bytes.data(), width) != 0);
    }
  }

  std::vector<std::optional<Sample>> color_;
};

}  // namespace

ImagePtr downsampled_mask(const ImagePtr& mask, Size size) { return std::make_shared<DownsampledMask>(mask, size); }

ImagePtr color_key_mask(const ImagePtr& image, const std::vector<Number>& color) {
  return std::make_shared<ColorKeyMask>(image, color);
}

}  // namespace ferry::raster
