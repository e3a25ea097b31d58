#include "tensor/dense.h"

#include <algorithm>

#include "base/scratch.h"
#include "encodings/spec.h"
#include "io/spill.h"
#include "kernels/reorder.h"
#include "tensor/geometry.h"

namespace ferry {
namespace {

constexpr uint64_t kCopyBytes = 1 << 20;

Shape reversed(const Shape& shape) { return {shape.rbegin(), shape.rend()}; }

class DenseReader final : public TensorReader {
 public:
  DenseReader(const TensorData& data, const DenseStorage& storage)
      : data_(data), storage_(storage), extent_(storage.extent->open()) {}

  // Copies the data to a temporary file, from which it can be read in any order.
  void spill(uint64_t nbytes, const Poll& poll) {
    spill_ = std::make_unique<Spill>(nbytes);
    for (uint64_t done = 0; done < nbytes; done += kCopyBytes) {
      if (poll) poll();
      const Scratch buffer(std::min(kCopyBytes, nbytes - done));
      extent_->read(storage_.offset + done, buffer.bytes());
      spill_->write(done, buffer.bytes());
    }
  }

  void read(const Box& box, std::span<std::byte> out) override {
    if (storage_.column_major) {
      const Scratch stored(out.size());
      read_runs(reversed(data_.shape()), {reversed(box.start), reversed(box.shape)}, stored.bytes());
      const size_t width = data_.encoding().block_bytes();
      std::vector<int64_t> strides = {static_cast<int64_t>(width)};
      for (const uint64_t size : box.shape) strides.push_back(strides.back() * static_cast<int64_t>(size));
      gather(stored.bytes().data(), box.shape, strides, width, out.data());
    } else {
      read_runs(data_.shape(), box, out);
    }
    if (storage_.big_endian) swap_byte_order(data_.encoding(), out);
  }

  void verify() override { extent_->verify(); }

 private:
  void read_runs(const Shape& shape, const Box& box, std::span<std::byte> out) const {
    const Source& source = spill_ ? static_cast<const Source&>(*spill_) : *extent_;
    const uint64_t base = spill_ ? 0 : storage_.offset;
    const Encoding encoding = data_.encoding();
    for_each_run(shape, box, [&](uint64_t first, uint64_t count) {
      source.read(base + encoding.nbytes(first), out.first(encoding.nbytes(count)));
      out = out.subspan(encoding.nbytes(count));
    });
  }

  const TensorData& data_;
  const DenseStorage& storage_;
  std::unique_ptr<ExtentReader> extent_;
  std::unique_ptr<Spill> spill_;
};

class DenseData final : public TensorData {
 public:
  DenseData(Shape shape, Encoding encoding, DenseStorage storage)
      : TensorData(std::move(shape), encoding), storage_(std::move(storage)) {
    const auto long_axes = std::ranges::count_if(this->shape(), [](uint64_t size) { return size > 1; });
    if (long_axes < 2 || nbytes() == 0) storage_.column_major = false;  // The two orders are the same.
  }

  std::unique_ptr<TensorReader> open(const Poll& poll) const override {
    auto reader = std::make_unique<DenseReader>(*this, storage_);
    if (spills()) reader->spill(nbytes(), poll);
    return reader;
  }

  bool sequential() const override { return storage_.extent->sequential() && !spills(); }

  std::shared_ptr<const TensorData> flattened() const override {
    return storage_.column_major ? nullptr : dense_data({element_count(shape())}, encoding(), storage_);
  }

  Shape piece_shape(const Shape& within, uint64_t max_values) const override {
    if (!storage_.column_major) return row_major_piece(within, max_values);

    // A tile that is long both in the first axes, which are read in runs, and in the last, which are written in runs.
    // Writes cost more, so they get two turns to grow for each one of the reads.
    Shape tile(within.size(), 1);
    size_t first = 0;
    size_t last = within.size() - 1;
    for (int turn = 0;; turn = (turn + 1) % 3) {
      while (first < last && tile[first] >= within[first]) ++first;
      while (last > first && tile[last] >= within[last]) --last;
      const size_t axis = turn == 0 ? first : last;
      const uint64_t grown = std::min({2 * tile[axis], within[axis], max_values / (element_count(tile) / tile[axis])});
      if (grown <= tile[axis]) return tile;
      tile[axis] = grown;
    }
  }

 private:
  uint64_t nbytes() const { return encoding().nbytes(element_count(shape())); }
  // A small stream is simply read again for each piece.
  bool spills() const { return storage_.column_major && storage_.extent->sequential() && nbytes() > kCopyBytes; }

  DenseStorage storage_;
};

}  // namespace

std::shared_ptr<const TensorData> dense_data(Shape shape, Encoding encoding, DenseStorage storage) {
  return std::make_shared<DenseData>(std::move(shape), encoding, std::move(storage));
}

}  // namespace ferry
