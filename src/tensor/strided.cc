// Row-major storage is read run by run, straight into the output. Storage with other strides is read in its own order
// into a scratch buffer, and is then gathered into row-major order. Such a tensor is cut into tiles, so that both the
// reads and the writes are long runs.
//
// Some sources cannot seek cheaply: a deflated member, or a remote range too large for the source's cache. If such a
// source is read out of order, its bytes are first "spilled", which means copied to memory or to a temporary file.
#include "tensor/strided.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <numeric>

#include "base/arithmetic.h"
#include "base/scratch.h"
#include "encodings/spec.h"
#include "io/spill.h"
#include "kernels/reorder.h"
#include "tensor/whole_file.h"

namespace ferry {
namespace {

// Returns the axes along which the position in storage changes, from the smallest stride to the largest.
template <class Stride>
std::vector<size_t> storage_order(const Shape& shape, const std::vector<Stride>& strides) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != 0) axes.push_back(axis);
  }
  std::ranges::stable_sort(axes, {}, [&](size_t axis) { return std::abs(static_cast<int64_t>(strides[axis])); });
  return axes;
}

template <class Stride>
bool is_row_major(const Shape& shape, const std::vector<Stride>& strides, uint64_t unit) {
  if (strides.empty() || element_count(shape) == 0) return true;
  for (size_t axis = shape.size(); axis-- > 0; unit *= shape[axis]) {
    if (shape[axis] > 1 && static_cast<uint64_t>(strides[axis]) != unit) return false;
  }
  return true;
}

// Returns a tile that is long both along `to_read`, the axes with the smallest strides in storage, and along the last
// axes, which are contiguous in the output. The tile grows by doubling one axis at a time, up to `max_values` elements.
// Writes cost more than reads, so the output's axes double twice for each doubling of the storage's.
Shape tile_shape(const Shape& within, std::vector<size_t> to_read, uint64_t max_values) {
  Shape tile(within.size(), 1);
  std::vector<size_t> to_write;
  for (size_t axis = within.size(); axis-- > 0;) to_write.push_back(axis);
  for (int turn = 0;; turn = (turn + 1) % 3) {
    const auto full = [&](size_t axis) { return tile[axis] >= within[axis]; };
    std::erase_if(to_read, full);
    std::erase_if(to_write, full);
    if (to_write.empty()) return tile;
    const size_t axis = turn == 0 && !to_read.empty() ? to_read.front() : to_write.front();
    const uint64_t grown = std::min({2 * tile[axis], within[axis], max_values / (element_count(tile) / tile[axis])});
    if (grown <= tile[axis]) return tile;
    tile[axis] = grown;
  }
}

// Returns the range from the first stored byte of a box to its last. The box must not be empty.
ByteRange span_of(const TensorData& data, const Storage& storage, const Box& box) {
  Shape last = box.start;
  for (size_t axis = 0; axis < last.size(); ++axis) last[axis] += box.shape[axis] - 1;
  const auto place = [&](const Shape& index) {
    return storage.strides.empty()
               ? flat_index(data.shape(), index)
               : std::inner_product(index.begin(), index.end(), storage.strides.begin(), uint64_t{0});
  };
  const Encoding encoding = data.encoding();
  const uint64_t start = encoding.nbytes(place(box.start) / encoding.block_values() * encoding.block_values());
  return {storage.offset + start, encoding.nbytes(place(last) + 1) - start};
}

class StridedReader final : public TensorReader {
 public:
  StridedReader(const TensorData& data, const Storage& storage, const ReadContext& context)
      : data_(data), storage_(storage), extent_(storage.extent->open(context.poll)) {
    constexpr uint64_t kCachedBySource = 24 << 20;
    if (element_count(data.shape()) == 0) return;
    if (storage.extent->sequential()) {
      if (!storage.strides.empty() || !context.in_order) spill(whole_box(data.shape()), context.poll);
    } else if (storage.extent->is_remote()) {
      const Box within = context.within.value_or(whole_box(data.shape()));
      if (element_count(within.shape) == 0) return;
      if (context.twice) spill(within, context.poll);
      if (span_of(data, storage, within).size > kCachedBySource) uncached_ = within;
    }
  }

  void read(const Box& box, std::span<std::byte> out) override {
    if (out.empty()) return;
    if (uncached_ && !spilled_ && (!storage_.strides.empty() || !is_one_run(uncached_->shape, box.shape))) spill_once();
    storage_.strides.empty() ? read_row_major(box, out) : read_strided(box, out);
    if (storage_.big_endian) swap_byte_order(data_.encoding(), out);
  }

  const std::byte* view(const Box& box) const override {
    if (extent_->data() == nullptr || !storage_.strides.empty() || storage_.big_endian ||
        !is_one_run(data_.shape(), box.shape)) {
      return nullptr;
    }
    return extent_->data() + storage_.offset + data_.encoding().nbytes(flat_index(data_.shape(), box.start));
  }

  void verify(const Poll& poll) override { extent_->verify(poll); }

 private:
  void spill(const Box& box, const Poll& poll) {
    spilled_range_ = span_of(data_, storage_, box);
    spill_ = Spill::of(*extent_, spilled_range_.offset, spilled_range_.size, poll);
    spilled_ = true;
  }

  // Spills a large remote range, of which each tile would otherwise fetch the same rows again.
  void spill_once() {
    std::unique_lock lock(spill_mutex_, std::defer_lock);
    while (!lock.try_lock_for(std::chrono::milliseconds(20))) poll_this_thread();
    if (!spilled_ && uncached_) spill(*uncached_, poll_this_thread);
  }

  // Reads `count` elements, from element `first` on, into the start of `out`, and advances `out` past them.
  void read_run(uint64_t first, uint64_t count, std::span<std::byte>& out) const {
    const uint64_t offset = storage_.offset + data_.encoding().nbytes(first);
    const std::span<std::byte> run = out.first(data_.encoding().nbytes(count));
    const bool from_spill = spilled_ && offset >= spilled_range_.offset && offset + run.size() <= spilled_range_.end();
    from_spill ? spill_->read(offset - spilled_range_.offset, run) : extent_->read(offset, run);
    out = out.subspan(run.size());
  }

  void read_row_major(const Box& box, std::span<std::byte> out) const {
    const Shape& shape = data_.shape();
    const size_t rank = shape.size();
    const Encoding encoding = data_.encoding();
    if (rank < 2 || box.shape.back() == shape.back() || shape.back() % encoding.block_values() != 0 || spilled_)
      return for_each_run(shape, box, [&](uint64_t first, uint64_t count) { read_run(first, count, out); });

    // Each run is a part of a row, so the source is asked for all the runs of a matrix at once.
    Box first_rows = box;
    first_rows.shape[rank - 2] = 1;
    for_each_run(shape, first_rows, [&](uint64_t first, uint64_t count) {
      const uint64_t size = encoding.nbytes(count) * box.shape[rank - 2];
      read_rows(storage_.offset + encoding.nbytes(first), encoding.nbytes(count), encoding.nbytes(shape.back()),
                out.first(size));
      out = out.subspan(size);
    });
  }

  // A system call costs about as much as copying 10 KiB from the page cache. So a file's short rows are read many at a
  // time, with the gaps between them.
  void read_rows(uint64_t offset, uint64_t width, uint64_t pitch, std::span<std::byte> out) const {
    constexpr uint64_t kWidestPitch = 12 << 10;
    constexpr uint64_t kBytesAtOnce = 256 << 10;
    if (pitch > kWidestPitch || !is_in_local_file()) return extent_->read_rows(offset, width, pitch, out);
    const Scratch stored(kBytesAtOnce);
    while (!out.empty()) {
      const uint64_t rows = std::min<uint64_t>(kBytesAtOnce / pitch, out.size() / width);
      extent_->read(offset, stored.bytes().first((rows - 1) * pitch + width));
      for (uint64_t row = 0; row < rows; ++row) std::copy_n(&stored.bytes()[row * pitch], width, &out[row * width]);
      out = out.subspan(rows * width);
      offset += rows * pitch;
    }
  }

  bool is_in_local_file() const {
    const std::optional<Location> location = storage_.extent->location();
    return location && !location->source->is_remote() && is_whole_file(*location->source);
  }

  // Reads the box's runs end to end in the storage's own order, and then rearranges them.
  void read_strided(const Box& box, std::span<std::byte> out) const {
    constexpr uint64_t kGapWorthReading = 512;
    constexpr uint64_t kMostWaste = 1 << 20;
    const uint64_t width = data_.encoding().block_bytes();
    std::vector<int64_t> packed_strides(box.shape.size());
    std::vector<size_t> outer;
    uint64_t run = 1;
    uint64_t runs = 1;
    for (const size_t axis : storage_order(box.shape, storage_.strides)) {
      const uint64_t stride = storage_.strides[axis];
      if (outer.empty() && stride <= run + kGapWorthReading / width) {
        packed_strides[axis] = static_cast<int64_t>(stride * width);
        run += (box.shape[axis] - 1) * stride;
      } else {
        packed_strides[axis] = static_cast<int64_t>(run * runs * width);
        runs *= box.shape[axis];
        outer.push_back(axis);
      }
    }
    if (saturating_mul(run * width, runs) > out.size() + kMostWaste) {
      return for_each_half(box, out, [&](const Box& half, std::span<std::byte> part) { read_strided(half, part); });
    }

    uint64_t first = 0;
    for (size_t axis = 0; axis < box.start.size(); ++axis) first += box.start[axis] * storage_.strides[axis];
    const Scratch packed(run * runs * width);
    std::span<std::byte> rest = packed.bytes();
    read_runs(box.shape, outer, first, run, rest);
    gather(packed.bytes().data(), box.shape, packed_strides, width, out.data());
  }

  void read_runs(const Shape& shape, std::span<const size_t> axes, uint64_t first, uint64_t run,
                 std::span<std::byte>& out) const {
    if (axes.empty()) return read_run(first, run, out);
    if (axes.size() == 1 && !spilled_) {
      const Encoding encoding = data_.encoding();
      const uint64_t size = encoding.nbytes(run * shape[axes[0]]);
      extent_->read_rows(storage_.offset + encoding.nbytes(first), encoding.nbytes(run),
                         encoding.nbytes(storage_.strides[axes[0]]), out.first(size));
      out = out.subspan(size);
      return;
    }
    for (uint64_t i = 0; i < shape[axes.back()]; ++i) {
      read_runs(shape, axes.first(axes.size() - 1), first + i * storage_.strides[axes.back()], run, out);
    }
  }

  const TensorData& data_;
  const Storage& storage_;
  std::unique_ptr<ExtentReader> extent_;
  std::optional<Box> uncached_;  // The box to be read, if it is remote and too large for the source's cache.
  std::timed_mutex spill_mutex_;
  std::shared_ptr<const Spill> spill_;
  ByteRange spilled_range_;
  std::atomic<bool> spilled_ = false;
};

class StridedData final : public TensorData {
 public:
  StridedData(Shape shape, Encoding encoding, Storage storage)
      : TensorData(std::move(shape), encoding), storage_(std::move(storage)) {
    if (is_row_major(this->shape(), storage_.strides, 1)) storage_.strides = Shape();
    // A file may give an empty tensor any offset, even one past the end of the file.
    if (element_count(this->shape()) == 0) storage_.offset = 0;
  }

  std::unique_ptr<TensorReader> open(const ReadContext& context) const override {
    return std::make_unique<StridedReader>(*this, storage_, context);
  }

  void list_reads(const Box& box, ReadList& reads) const override {
    const Extent& extent = *storage_.extent;
    if (!extent.is_remote()) return;
    if (!row_major() || extent.sequential()) return extent.list_reads(span_of(*this, storage_, box), reads);
    for_each_run(shape(), box, [&](uint64_t first, uint64_t count) {
      extent.list_reads({storage_.offset + encoding().nbytes(first), encoding().nbytes(count)}, reads);
    });
  }

  float scale() const override { return storage_.scale; }
  bool sequential() const override { return row_major() && storage_.extent->sequential(); }

  TensorDataPtr simplified() const override {
    return row_major() && shape().size() != 1 ? strided_data({element_count(shape())}, encoding(), storage_) : nullptr;
  }

  Shape piece_shape(const Shape& within, uint64_t max_values) const override {
    return row_major() ? row_major_piece(within, max_values)
                       : tile_shape(within, storage_order(within, storage_.strides), max_values);
  }

  std::optional<Location> location() const override {
    std::optional<Location> found = storage_.extent->location();
    if (!found || !row_major() || (storage_.big_endian && encoding().spec().wide_fields[0].count != 0))
      return std::nullopt;
    return Location{found->source, found->offset + storage_.offset};
  }

 private:
  bool row_major() const { return storage_.strides.empty(); }

  Storage storage_;
};

class MemoryData final : public TensorData {
 public:
  MemoryData(Shape shape, DType dtype, const std::byte* first, std::vector<int64_t> strides,
             std::shared_ptr<const void> owner)
      : TensorData(std::move(shape), dtype), first_(first), strides_(std::move(strides)), owner_(std::move(owner)) {}

  std::unique_ptr<TensorReader> open(const ReadContext& /*context*/) const override {
    return std::make_unique<Reader>(*this);
  }

  bool random_access() const override { return true; }
  std::optional<InMemory> in_memory() const override { return InMemory{first_, strides_}; }

  Shape piece_shape(const Shape& within, uint64_t max_values) const override {
    return tile_shape(within, storage_order(within, strides_), max_values);
  }

 private:
  class Reader final : public TensorReader {
   public:
    explicit Reader(const MemoryData& data) : data_(data) {}

    void read(const Box& box, std::span<std::byte> out) override {
      if (out.empty()) return;
      int64_t offset = 0;
      for (size_t axis = 0; axis < box.start.size(); ++axis)
        offset += static_cast<int64_t>(box.start[axis]) * data_.strides_[axis];
      gather(data_.first_ + offset, box.shape, data_.strides_, data_.encoding().block_bytes(), out.data());
    }

   private:
    const MemoryData& data_;
  };

  const std::byte* first_;
  std::vector<int64_t> strides_;
  std::shared_ptr<const void> owner_;
};

}  // namespace

TensorDataPtr strided_data(Shape shape, Encoding encoding, Storage storage) {
  return std::make_shared<StridedData>(std::move(shape), encoding, std::move(storage));
}

TensorDataPtr memory_data(Shape shape, DType dtype, const std::byte* first, std::vector<int64_t> strides,
                          std::shared_ptr<const void> owner) {
  const Encoding encoding = dtype;
  if (!is_row_major(shape, strides, encoding.block_bytes())) {
    return std::make_shared<MemoryData>(std::move(shape), dtype, first, std::move(strides), std::move(owner));
  }
  const auto source = memory_source({first, encoding.nbytes(element_count(shape))}, std::move(owner));
  return strided_data(std::move(shape), encoding, {plain_extent(source)});
}

Shape column_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = 1; axis < shape.size(); ++axis) strides[axis] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

uint64_t elements_spanned(const Shape& shape, const Shape& strides) {
  if (strides.empty() || element_count(shape) == 0) return element_count(shape);
  uint64_t span = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    span = saturating_add(span, saturating_mul(shape[axis] - 1, strides[axis]));
  return span;
}

}  // namespace ferry
