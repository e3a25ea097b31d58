#include "raster/image_tensor.h"

#include <array>
#include <cstdlib>
#include <map>
#include <mutex>
#include <vector>

#include "base/scratch.h"
#include "io/spill.h"
#include "raster/batch.h"
#include "tensor/data.h"

namespace ferry::raster {
namespace {

// Wraps an image whose compressed chunks are too large to be read as one piece, such as an image of a single strip.
// Decoding such a chunk from its top for every piece would take quadratic time. So a chunk that is read a second time
// is decoded whole into a temporary file, which serves all later reads.
class SpilledImage final : public Image {
 public:
  // `will_return` says that each chunk will be read several times, so that its first decoding is worth keeping.
  SpilledImage(const Image& image, bool will_return, Poll poll)
      : Image(image.grid(), image.dtype(), image.band_nodata()),
        image_(image),
        will_return_(will_return),
        poll_(std::move(poll)) {}

  std::string name() const override { return image_.name(); }
  bool random_access() const override { return false; }
  bool verifies() const override { return image_.verifies(); }
  ChunkSet& verified() const override { return image_.verified(); }
  std::unique_ptr<ChunkReader> reader() const override { return std::make_unique<Reader>(*this); }

 private:
  struct Chunk {
    uint64_t offset = 0;  // The chunk's offset in the temporary file, where each row holds its bands one after another.
    std::mutex mutex;
    bool spilled = false;
  };

  struct Reader final : ChunkReader {
    explicit Reader(const SpilledImage& image) : owner(image) {}
    bool read(const ChunkPart& part, const TakeRows& take) override { return owner.read(part, take); }

    const SpilledImage& owner;
  };

  bool read(const ChunkPart& part, const TakeRows& take) const {
    const Window place = grid().place(part.chunk);
    const size_t band_bytes = place.width * sample_bytes();
    const size_t row_bytes = band_bytes * grid().chunk_bands();
    Chunk* chunk = chunk_to_spill(part.chunk, place.height * row_bytes, part.to_end && will_return_);
    if (chunk == nullptr) return image_.reader()->read(part, take);

    const auto keep = [&](const Planes& planes) {
      if (poll_) poll_();
      const Scratch rows(planes.rows.size() * row_bytes);
      std::byte* out = rows.bytes().data();
      for (uint64_t row = 0; row < planes.rows.size(); ++row) {
        for (uint32_t band = 0; band < grid().chunk_bands(); ++band)
          out = std::copy_n(planes.data + band * planes.band_stride + row * planes.row_stride, band_bytes, out);
      }
      spill_->write(chunk->offset + planes.rows.begin * row_bytes, rows.bytes());
    };
    if (const std::lock_guard lock(chunk->mutex); !chunk->spilled) {
      if (!image_.reader()->read({part.chunk, {0, place.height}, {0, place.width}, part.verify}, keep)) return false;
      chunk->spilled = true;
    }

    const uint64_t step = ceil_div(64 << 10, row_bytes);
    for (uint64_t row = part.rows.begin; row < part.rows.end; row += step) {
      const Interval rows{row, std::min(row + step, part.rows.end)};
      const Scratch bytes(rows.size() * row_bytes);
      spill_->read(chunk->offset + row * row_bytes, bytes.bytes());
      take({bytes.bytes().data(), band_bytes, row_bytes, rows});
    }
    return true;
  }

  // Returns null on a chunk's first read, which then bypasses the temporary file, unless `at_once` is set.
  Chunk* chunk_to_spill(uint64_t index, uint64_t size, bool at_once) const {
    const std::lock_guard lock(mutex_);
    const auto [place, added] = chunks_.try_emplace(index);
    if (added) {
      place->second.offset = std::exchange(end_, end_ + size);
      if (!at_once) return nullptr;
    }
    if (!spill_) spill_.emplace(element_count(grid().shape()) * sample_bytes(), Spill::Room::kAsWritten);
    return &place->second;
  }

  const Image& image_;
  bool will_return_;
  Poll poll_;
  mutable std::mutex mutex_;
  mutable std::map<uint64_t, Chunk> chunks_;
  mutable uint64_t end_ = 0;
  mutable std::optional<Spill> spill_;
};

using Axes = std::array<Steps, 3>;

Steps part_of(const Steps& whole, uint64_t start, uint64_t count, int64_t step = 1) {
  return {whole[start], count, count <= 1 ? 1 : whole.step * step};
}

std::vector<uint32_t> bands_of(const Axes& axes, const Box& box) {
  std::vector<uint32_t> bands(box.shape[0]);
  for (size_t i = 0; i < bands.size(); ++i) bands[i] = static_cast<uint32_t>(axes[0][box.start[0] + i]);
  return bands;
}

Request request_for(const Image& image, const Axes& axes, const Box& box, std::span<const uint32_t> bands) {
  return {&image,  bands,  part_of(axes[1], box.start[1], box.shape[1]), part_of(axes[2], box.start[2], box.shape[2]),
          nullptr, nullptr};
}

class ImageReader final : public TensorReader {
 public:
  ImageReader(const Image& image, const Axes& axes, const Poll& poll) : axes_(axes), poll_(poll) {
    constexpr uint64_t kLargeChunk = 16 << 20;
    image.reader();  // An unsupported codec is reported now.
    const Window first = image.grid().place(0);
    if (!image.random_access() &&
        first.height * first.width * image.grid().chunk_bands() * image.sample_bytes() > kLargeChunk) {
      spilled_.emplace(image, axes[0].count * axes[1].count * axes[2].count * image.sample_bytes() > kLargeChunk / 4,
                       poll);
    }
    image_ = spilled_ ? &*spilled_ : &image;
  }

  void read(const Box& box, std::span<std::byte> out) override {
    if (out.empty()) return;
    const std::vector<uint32_t> bands = bands_of(axes_, box);
    const Conversion copy(*image_, {image_->dtype()});
    Request request = request_for(*image_, axes_, box, bands);
    request.conversion = &copy;
    request.out = out.data();
    read_batch({&request, 1}, {.threads = 1, .poll = poll_});
  }

 private:
  Axes axes_;
  Poll poll_;
  std::optional<SpilledImage> spilled_;
  const Image* image_;
};

class ImageData final : public TensorData {
 public:
  ImageData(ImagePtr image, const Axes& axes)
      : TensorData({axes[0].count, axes[1].count, axes[2].count}, image->dtype()),
        image_(std::move(image)),
        axes_(axes) {}

  const Image& image() const { return *image_; }

  std::unique_ptr<TensorReader> open(const ReadContext& context) const override {
    return std::make_unique<ImageReader>(*image_, axes_, context.poll);
  }

  void list_reads(const Box& box, ReadList& reads) const override {
    if (!image_->is_remote()) return;
    const std::vector<uint32_t> bands = bands_of(axes_, box);
    const Request request = request_for(*image_, axes_, box, bands);
    raster::list_reads({&request, 1}, reads);
  }

  TensorDataPtr sliced(const std::vector<Range>& ranges) const override {
    Axes axes;
    for (size_t i = 0; i < axes.size(); ++i)
      axes[i] = part_of(axes_[i], ranges[i].start, ranges[i].count, ranges[i].step);
    return std::make_shared<ImageData>(image_, axes);
  }

  // A piece is made of whole chunks where they fit, and is as wide as possible, since each row of a piece that is
  // narrower than the tensor needs a write of its own. To allow that, a piece may hold up to three times `max_values`.
  Shape piece_shape(const Shape& within, uint64_t max_values) const override {
    if (element_count(within) == 0) return row_major_piece(within, max_values);
    const Grid& grid = image_->grid();
    const auto extent = [&](size_t axis, uint64_t chunk) {
      return std::min(within[axis], ceil_div(chunk, static_cast<uint64_t>(std::abs(axes_[axis].step))));
    };
    const uint64_t most = 3 * max_values;
    const uint64_t bands = grid.planar ? 1 : within[0];
    const uint64_t chunk_columns = extent(2, grid.chunk.width);
    uint64_t rows = image_->random_access() ? 1 : extent(1, grid.chunk.height);
    if (bands * rows * chunk_columns > most) rows = ceil_div(max_values, bands * chunk_columns);

    const uint64_t chunks_across = std::max<uint64_t>(most / (bands * rows * chunk_columns), 1);
    if (chunks_across * chunk_columns < within[2]) return {bands, rows, chunks_across * chunk_columns};
    return {bands, std::min(within[1], rows * ceil_div(max_values / 4 + 1, bands * rows * within[2])), within[2]};
  }

 private:
  ImagePtr image_;
  Axes axes_;
};

}  // namespace

Tensor image_tensor(std::string name, ImagePtr image) {
  const Shape shape = image->grid().shape();
  const Axes whole{{{0, shape[0]}, {0, shape[1]}, {0, shape[2]}}};
  return {std::move(name), std::make_shared<ImageData>(std::move(image), whole)};
}

const Image* image_of(const Tensor& tensor) {
  const auto* data = dynamic_cast<const ImageData*>(tensor.data().get());
  return data != nullptr ? &data->image() : nullptr;
}

}  // namespace ferry::raster
