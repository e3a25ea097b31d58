// The formulas in which an entry of a table serves a block of values.
#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/minifloat.h"
#include "tensor/formula.h"

namespace ferry {
namespace {

// How a table's entries cover a box of values. Any further axes of the table lie within an entry.
class Coverage {
 public:
  Coverage(const Shape& values, const Shape& table, const Box& box) : box_(box), entries_(whole_box(table)) {
    for (size_t axis = 0; axis < values.size(); ++axis) {
      block_.push_back(values[axis] / table[axis]);
      entries_.start[axis] = box.start[axis] / block_[axis];
      entries_.shape[axis] = ceil_div(box.start[axis] + box.shape[axis], block_[axis]) - entries_.start[axis];
      if (entries_.shape[axis] > 1) varying_ = axis + 1;
    }
    for (size_t axis = varying_; axis < values.size(); ++axis) inner_ *= box.shape[axis];
  }

  // The part of the table that the box needs.
  const Box& entries() const { return entries_; }

  // Calls `visit(entry, first, count)` for the box's values in order. `entry` counts in that part.
  template <class Visit>
  void for_each(const Visit& visit) const {
    uint64_t first = 0;
    varying_ == 0 ? visit(0, 0, inner_) : walk(0, 0, first, visit);
  }

 private:
  template <class Visit>
  void walk(size_t axis, uint64_t outer_entry, uint64_t& first, const Visit& visit) const {
    uint64_t entry = outer_entry * entries_.shape[axis];
    uint64_t room = block_[axis] - box_.start[axis] % block_[axis];
    for (uint64_t left = box_.shape[axis]; left > 0; ++entry, room = block_[axis]) {
      const uint64_t count = std::min(left, room);
      left -= count;
      if (axis + 1 == varying_) {
        visit(entry, first, count * inner_);
        first += count * inner_;
      } else {
        for (uint64_t i = 0; i < count; ++i) walk(axis + 1, entry, first, visit);
      }
    }
  }

  const Box& box_;
  Box entries_;
  Shape block_;
  size_t varying_ = 0;  // From this axis on, the entry does not change.
  uint64_t inner_ = 1;
};

// Replaces each value with `combine(value, entry)`.
template <class Combine>
void apply_table(const Formula& table, const Shape& shape, const Box& box, float* values, Combine combine) {
  const Coverage coverage(shape, table.shape(), box);
  const Evaluated entries(table, coverage.entries());
  const float* const numbers = entries.data();
  if (table.shape() == shape) {
    std::transform(values, values + element_count(box.shape), numbers, values, combine);
    return;
  }
  coverage.for_each([&](uint64_t index, uint64_t first, uint64_t count) {
    const float entry = numbers[index];
    for (uint64_t i = first; i < first + count; ++i) values[i] = combine(values[i], entry);
  });
}

void round_to_half(float* values, uint64_t count) {
  const Scratch halves(count * 2);
  narrow(kHalf, values, count, halves.bytes().data());
  widen(kHalf, halves.bytes().data(), count, values);
}

class Scaled final : public Formula {
 public:
  Scaled(FormulaPtr codes, FormulaPtr scale, FormulaPtr offset)
      : Formula(codes->shape(), scale->dtype()),
        codes_(std::move(codes)),
        scale_(std::move(scale)),
        offset_(std::move(offset)) {}

  void evaluate(const Box& box, float* out) const override {
    const uint64_t count = element_count(box.shape);
    const bool half = dtype() == DType::kF16;
    codes_->evaluate(box, out);
    if (half && codes_->dtype() == DType::kF32) round_to_half(out, count);
    if (offset_) {
      apply_table(*offset_, shape(), box, out, std::minus<>());
      // f16 holds any difference of two bytes, and an f32 offset keeps the difference in f32.
      const bool exact = Encoding(codes_->dtype()).block_bytes() == 1 && Encoding(offset_->dtype()).block_bytes() == 1;
      if (half && !exact && offset_->dtype() != DType::kF32) round_to_half(out, count);
    }
    apply_table(*scale_, shape(), box, out, std::multiplies<>());
    if (half) round_to_half(out, count);
  }

 private:
  FormulaPtr codes_;
  FormulaPtr scale_;
  FormulaPtr offset_;
};

class Masked final : public Formula {
 public:
  Masked(FormulaPtr values, FormulaPtr mask)
      : Formula(values->shape(), values->dtype()), values_(std::move(values)), mask_(std::move(mask)) {}

  void evaluate(const Box& box, float* out) const override {
    values_->evaluate(box, out);
    apply_table(*mask_, shape(), box, out, [](float value, float kept) { return kept != 0 ? value : 0; });
  }

 private:
  FormulaPtr values_;
  FormulaPtr mask_;
};

Shape widened_shape(Shape shape, size_t axis, uint64_t factor) {
  shape[axis] *= factor;
  return shape;
}

class Palette final : public Formula {
 public:
  Palette(FormulaPtr indexes, FormulaPtr palettes, size_t axis)
      : Formula(widened_shape(indexes->shape(), axis, palettes->shape().back()), palettes->dtype()),
        indexes_(std::move(indexes)),
        palettes_(std::move(palettes)),
        axis_(axis),
        entries_(palettes_->shape()[shape().size()]),
        vector_(palettes_->shape().back()) {}

  void evaluate(const Box& box, float* out) const override {
    constexpr uint64_t kMostLoaded = 1 << 20;
    Box picked = box;
    picked.start[axis_] /= vector_;
    picked.shape[axis_] = ceil_div(box.start[axis_] + box.shape[axis_], vector_) - picked.start[axis_];
    const Coverage coverage(indexes_->shape(), palettes_->shape(), picked);
    if (element_count(coverage.entries().shape) > std::max(kMostLoaded, entries_ * vector_)) {
      return for_each_half(
          box, std::as_writable_bytes(std::span(out, element_count(box.shape))),
          [&](const Box& half, std::span<std::byte> part) { evaluate(half, reinterpret_cast<float*>(part.data())); });
    }

    const Evaluated indexes(*indexes_, picked);
    const Evaluated palettes(*palettes_, coverage.entries());
    float* const codes = indexes.data();
    const auto last = static_cast<int32_t>(entries_ - 1);
    coverage.for_each([&](uint64_t palette, uint64_t first, uint64_t count) {
      if (vector_ == 1) {
        const float* const values = palettes.data() + palette * entries_;
        for (uint64_t i = first; i < first + count; ++i) out[i] = values[static_cast<int32_t>(codes[i]) & last];
        return;
      }
      // Each index becomes the number of its vector among all that are loaded, which f32 holds.
      for (uint64_t i = first; i < first + count; ++i)
        codes[i] =
            static_cast<float>(static_cast<int32_t>(palette * entries_) + (static_cast<int32_t>(codes[i]) & last));
    });
    if (vector_ != 1) spread_vectors(box, picked.shape[axis_], codes, palettes.data(), out);
  }

 private:
  void spread_vectors(const Box& box, uint64_t picked, const float* numbers, const float* vectors, float* out) const {
    uint64_t inner = 1;
    for (size_t axis = axis_ + 1; axis < box.shape.size(); ++axis) inner *= box.shape[axis];
    for (const float* end = out + element_count(box.shape); out < end; numbers += picked * inner) {
      const float* row = numbers;
      for (uint64_t i = 0, part = box.start[axis_] % vector_; i < box.shape[axis_]; ++i) {
        for (uint64_t j = 0; j < inner; ++j) *out++ = vectors[static_cast<uint32_t>(row[j]) * vector_ + part];
        if (++part < vector_) continue;
        part = 0;
        row += inner;
      }
    }
  }

  FormulaPtr indexes_;
  FormulaPtr palettes_;
  size_t axis_;
  uint64_t entries_;
  uint64_t vector_;
};

}  // namespace

FormulaPtr scaled_formula(FormulaPtr codes, FormulaPtr scale, FormulaPtr offset) {
  return std::make_shared<Scaled>(std::move(codes), std::move(scale), std::move(offset));
}

FormulaPtr palette_formula(FormulaPtr indexes, FormulaPtr palettes, size_t vector_axis) {
  return std::make_shared<Palette>(std::move(indexes), std::move(palettes), vector_axis);
}

FormulaPtr masked_formula(FormulaPtr values, FormulaPtr mask) {
  return std::make_shared<Masked>(std::move(values), std::move(mask));
}

}  // namespace ferry
