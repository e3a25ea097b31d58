#include "tensor/strided.h"

#include <algorithm>
#include <cstdlib>

#include "base/arithmetic.h"
#include "base/scratch.h"
#include "encodings/spec.h"
#include "io/spill.h"
#include "kernels/reorder.h"

namespace ferry {
namespace {

// The axes that move through the storage, fastest first.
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

// A tile that is long both in the storage's fastest axes, which are read in runs, and in the last axes, which are
// written in runs. Writes cost more, so they get two turns to grow for each one of the reads.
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

class StridedReader final : public TensorReader {
 public:
  StridedReader(const TensorData& data, const Storage& storage, const ReadContext& context)
      : data_(data), storage_(storage), extent_(storage.extent->open(context.poll)), base_(storage.offset) {
    if (!storage.extent->sequential() || (storage.strides.empty() && context.in_order)) return;
    const uint64_t size = data.encoding().nbytes(elements_spanned(data.shape(), storage.strides));
    spill_ = Spill::of(*extent_, storage.offset, size, context.poll);
    base_ = 0;
  }

  void read(const Box& box, std::span<std::byte> out) override {
    if (out.empty()) return;
    storage_.strides.empty() ? read_row_major(box, out) : read_strided(box, out);
    if (storage_.big_endian) swap_byte_order(data_.encoding(), out);
  }

  const std::byte* view(const Box& box) const override {
    if (extent_->data() == nullptr || !storage_.strides.empty() || storage_.big_endian ||
        !is_one_run(data_.shape(), box.shape)) {
      return nullptr;
    }
    return extent_->data() + base_ + data_.encoding().nbytes(flat_index(data_.shape(), box.start));
  }

  void verify(Verify effort, const Poll& poll) override { extent_->verify(effort, poll); }

 private:
  // Fills the start of `out` with `count` elements from element `first`, and drops that much of it.
  void read_run(uint64_t first, uint64_t count, std::span<std::byte>& out) const {
    const Source& source = spill_ ? static_cast<const Source&>(*spill_) : *extent_;
    const uint64_t size = data_.encoding().nbytes(count);
    source.read(base_ + data_.encoding().nbytes(first), out.first(size));
    out = out.subspan(size);
  }

  void read_row_major(const Box& box, std::span<std::byte> out) const {
    for_each_run(data_.shape(), box, [&](uint64_t first, uint64_t count) { read_run(first, count, out); });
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
    if (axes.size() == 1 && !spill_) {
      const Encoding encoding = data_.encoding();
      const uint64_t size = encoding.nbytes(run * shape[axes[0]]);
      extent_->read_rows(base_ + encoding.nbytes(first), encoding.nbytes(run),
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
  std::shared_ptr<const Spill> spill_;
  uint64_t base_;
};

class StridedData final : public TensorData {
 public:
  StridedData(Shape shape, Encoding encoding, Storage storage)
      : TensorData(std::move(shape), encoding), storage_(std::move(storage)) {
    if (is_row_major(this->shape(), storage_.strides, 1)) storage_.strides = Shape();
  }

  std::unique_ptr<TensorReader> open(const ReadContext& context) const override {
    return std::make_unique<StridedReader>(*this, storage_, context);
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
