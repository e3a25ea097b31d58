// To read a box, we load the indexes that it covers and the palettes that those indexes use. We then walk the indexes
// in runs that share one palette. If an entry is a single value, each index is looked up at once. If it is a vector,
// the walk only records which vector each index selects, and a second loop lays the vectors out along their axis.
#include "tensor/views.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/scratch.h"
#include "kernels/dequantize.h"
#include "tensor/runs.h"

namespace ferry {
namespace {

// Splits a box of indexes, which must not be empty, into the runs that share one palette.
class PaletteRuns {
 public:
  PaletteRuns(const Shape& indexes, const Shape& palettes, const Box& box) : box_(box), used_(whole_box(palettes)) {
    for (size_t axis = 0; axis < indexes.size(); ++axis) {
      block_.push_back(indexes[axis] / palettes[axis]);
      used_.start[axis] = box.start[axis] / block_[axis];
      used_.shape[axis] = ceil_div(box.start[axis] + box.shape[axis], block_[axis]) - used_.start[axis];
      if (used_.shape[axis] > 1) varying_ = axis + 1;
    }
    for (size_t axis = varying_; axis < indexes.size(); ++axis) inner_ *= box.shape[axis];
  }

  // The box of the palettes that the indexes use.
  const Box& used() const { return used_; }

  // Calls `visit(palette, first, count)` for each run, in row-major order. `palette` counts within `used()`, and
  // `first` within the box of indexes.
  template <class Visit>
  void for_each(const Visit& visit) const {
    uint64_t first = 0;
    varying_ == 0 ? visit(0, 0, inner_) : walk(0, 0, first, visit);
  }

 private:
  template <class Visit>
  void walk(size_t axis, uint64_t outer_palette, uint64_t& first, const Visit& visit) const {
    uint64_t palette = outer_palette * used_.shape[axis];
    uint64_t room = block_[axis] - box_.start[axis] % block_[axis];
    for (uint64_t left = box_.shape[axis]; left > 0; ++palette, room = block_[axis]) {
      const uint64_t count = std::min(left, room);
      left -= count;
      if (axis + 1 == varying_) {
        visit(palette, first, count * inner_);
        first += count * inner_;
      } else {
        for (uint64_t i = 0; i < count; ++i) walk(axis + 1, palette, first, visit);
      }
    }
  }

  const Box& box_;
  Box used_;
  Shape block_;         // The shape of the block of indexes that share a palette.
  size_t varying_ = 0;  // The palette changes only along the axes before this one.
  uint64_t inner_ = 1;  // The number of indexes that the remaining axes of the box span.
};

struct Palettization {
  TensorDataPtr indexes;
  TensorDataPtr palettes;
  size_t axis;

  uint64_t entry_count() const { return palettes->shape()[indexes->shape().size()]; }
  uint64_t vector_size() const { return palettes->shape().back(); }

  // Returns the box of the indexes that a box of the result needs.
  Box indexes_of(Box box) const {
    const uint64_t end = ceil_div(box.start[axis] + box.shape[axis], vector_size());
    box.start[axis] /= vector_size();
    box.shape[axis] = end - box.start[axis];
    return box;
  }
};

class PaletteReader final : public TensorReader {
 public:
  PaletteReader(const Palettization& how, const Box& within, const ReadContext& context)
      : how_(how),
        indexes_(how.indexes->open(context.for_part(how.indexes_of(within)))),
        palettes_(how.palettes->open(context.for_part())) {}

  void read(const Box& box, std::span<std::byte> out) override {
    constexpr uint64_t kMostLoaded = 1 << 20;
    constexpr uint64_t kShortestSimdRun = 256;  // A shorter run does not repay the making of a NibbleTable.
    if (out.empty()) return;
    const uint64_t entries = how_.entry_count();
    const Box picked = how_.indexes_of(box);
    const PaletteRuns runs(how_.indexes->shape(), how_.palettes->shape(), picked);
    if (element_count(runs.used().shape) > std::max(kMostLoaded, entries * how_.vector_size()))
      return for_each_half(box, out, [&](const Box& half, std::span<std::byte> part) { read(half, part); });

    const Scratch index_bytes(element_count(picked.shape));
    const Scratch palette_bytes(element_count(runs.used().shape) * sizeof(float));
    read_as(*indexes_, how_.indexes->encoding(), picked, DType::kU8, index_bytes.bytes().data());
    read_as(*palettes_, how_.palettes->encoding(), runs.used(), DType::kF32, palette_bytes.bytes().data());
    const std::span indexes(reinterpret_cast<uint8_t*>(index_bytes.bytes().data()), index_bytes.bytes().size());
    const auto* palettes = reinterpret_cast<const float*>(palette_bytes.bytes().data());
    auto* values = reinterpret_cast<float*>(out.data());
    // A damaged model may have indexes with more bits than their type has.
    const auto last = static_cast<uint8_t>(entries - 1);
    for (uint8_t& index : indexes) index &= last;
    if (how_.vector_size() == 1) {
      return runs.for_each([&](uint64_t palette, uint64_t first, uint64_t count) {
        const float* table = palettes + palette * entries;
        if (entries == 16 && count >= kShortestSimdRun)
          return look_up(&indexes[first], count, NibbleTable(table), values + first);
        for (uint64_t i = first; i < first + count; ++i) values[i] = table[indexes[i]];
      });
    }

    const Scratch choice_bytes(index_bytes.bytes().size() * sizeof(uint32_t));
    auto* choices = reinterpret_cast<uint32_t*>(choice_bytes.bytes().data());
    runs.for_each([&](uint64_t palette, uint64_t first, uint64_t count) {
      for (uint64_t i = first; i < first + count; ++i)
        choices[i] = static_cast<uint32_t>(palette * entries + indexes[i]);
    });
    spread_vectors(box, picked.shape[how_.axis], choices, palettes, values);
  }

 private:
  // Writes the values of `box` to `out`. For each index, `choices` holds the position in `vectors` of the vector that
  // the index selects. `length` is the size of `choices` along the vector axis.
  void spread_vectors(const Box& box, uint64_t length, const uint32_t* choices, const float* vectors,
                      float* out) const {
    const uint64_t size = how_.vector_size();
    uint64_t inner = 1;
    for (size_t axis = how_.axis + 1; axis < box.shape.size(); ++axis) inner *= box.shape[axis];
    for (const float* end = out + element_count(box.shape); out < end; choices += length * inner) {
      const uint32_t* row = choices;
      for (uint64_t i = 0, part = box.start[how_.axis] % size; i < box.shape[how_.axis]; ++i) {
        for (uint64_t j = 0; j < inner; ++j) *out++ = vectors[row[j] * size + part];
        if (++part < size) continue;
        part = 0;
        row += inner;
      }
    }
  }

  const Palettization& how_;
  std::unique_ptr<TensorReader> indexes_;
  std::unique_ptr<TensorReader> palettes_;
};

}  // namespace

TensorDataPtr palette_view(TensorDataPtr indexes, TensorDataPtr palettes, size_t vector_axis) {
  Shape shape = indexes->shape();
  shape[vector_axis] *= palettes->shape().back();
  const Palettization how{std::move(indexes), std::move(palettes), vector_axis};
  return computed_data(shape, DType::kF32, [how, shape](const ReadContext& context) {
    return std::make_unique<PaletteReader>(how, context.within.value_or(whole_box(shape)), context);
  });
}

}  // namespace ferry
