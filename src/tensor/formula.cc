#include "tensor/formula.h"

#include <algorithm>
#include <mutex>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "encodings/transcode.h"
#include "kernels/bit_fields.h"
#include "kernels/dequantize.h"

namespace ferry {
namespace {

void read_numbers(const StoredNumbers& numbers, uint64_t first, uint64_t count, float* out) {
  const auto& [source, offset] = numbers.location;
  if (numbers.bits >= 8) {
    const Encoding stored = numbers.dtype;
    const Scratch bytes(stored.nbytes(count));
    source->read(offset + stored.nbytes(first), bytes.bytes());
    transcode(stored, bytes.bytes().data(), count, DType::kF32, reinterpret_cast<std::byte*>(out));
    return;
  }
  const uint64_t skipped = first % 8;
  const uint64_t groups = ceil_div(skipped + count, 8);
  const uint64_t size = ceil_div((skipped + count) * numbers.bits, 8);
  const Scratch packed(groups * numbers.bits + kUnpackingSlack);
  source->read(offset + first / 8 * numbers.bits, packed.bytes().first(size));
  const Scratch fields(8 * groups + kUnpackingSlack);
  auto* codes = reinterpret_cast<uint8_t*>(fields.bytes().data());
  unpack_bit_fields(packed.bytes().data(), 8 * groups, numbers.bits, codes);
  integers_to_floats(codes + skipped, count, numbers.dtype == DType::kI8 ? 1 << (numbers.bits - 1) : 0, out);
}

// One that is made run by run.
class FlatFormula : public Formula {
 public:
  using Formula::Formula;

  void evaluate(const Box& box, float* out) const final {
    for_each_run(shape(), box,
                 [&](uint64_t first, uint64_t count) { evaluate_run(first, count, std::exchange(out, out + count)); });
  }

 private:
  virtual void evaluate_run(uint64_t first, uint64_t count, float* out) const = 0;
};

class Stored final : public FlatFormula {
 public:
  Stored(Shape shape, StoredNumbers numbers)
      : FlatFormula(std::move(shape), numbers.dtype), numbers_(std::move(numbers)) {}

 private:
  void evaluate_run(uint64_t first, uint64_t count, float* out) const override {
    read_numbers(numbers_, first, count, out);
  }

  StoredNumbers numbers_;
};

class Reshaped final : public FlatFormula {
 public:
  Reshaped(FormulaPtr flat, Shape shape) : FlatFormula(std::move(shape), flat->dtype()), flat_(std::move(flat)) {}

 private:
  void evaluate_run(uint64_t first, uint64_t count, float* out) const override {
    flat_->evaluate(flat_->shape().empty() ? Box() : Box{{first}, {count}}, out);
  }

  FormulaPtr flat_;
};

class Sparse final : public FlatFormula {
 public:
  Sparse(Shape shape, Location mask, FormulaPtr values, std::string what)
      : FlatFormula(std::move(shape), values->dtype()),
        mask_(std::move(mask)),
        values_(std::move(values)),
        what_(std::move(what)) {}

 private:
  static constexpr uint64_t kStretch = 8192;  // Bits of the mask.

  // How many bits are set before each stretch. It costs one reading of the mask, and a thousandth of a byte a value.
  const std::vector<uint64_t>& ranks() const {
    constexpr uint64_t kStep = 256 * kStretch;
    const std::lock_guard lock(mutex_);
    if (!ranks_.empty()) return ranks_;
    std::vector<uint64_t> ranks = {0};
    const Scratch bits(kStep / 8);
    for (uint64_t first = 0, size = element_count(shape()); first < size; first += kStep) {
      const uint64_t count = std::min(kStep, size - first);
      mask_.source->read(mask_.offset + first / 8, bits.bytes().first(ceil_div(count, 8)));
      for (uint64_t i = 0; i < count; i += kStretch)
        ranks.push_back(ranks.back() + count_set_bits(&bits.bytes()[i / 8], std::min(kStretch, count - i)));
    }
    if (ranks.back() != values_->shape()[0])
      fail<FormatError>("{} has {}, but its mask has places for {}", what_, count_of(values_->shape()[0], "value"),
                        ranks.back());
    return ranks_ = std::move(ranks);
  }

  void evaluate_run(uint64_t first, uint64_t count, float* out) const override {
    const uint64_t skipped = first % kStretch;
    const Scratch scratch(ceil_div(skipped + count, 8));
    const std::byte* bits = scratch.bytes().data();
    mask_.source->read(mask_.offset + (first - skipped) / 8, scratch.bytes());
    const uint64_t before = ranks()[first / kStretch];
    const uint64_t begin = before + count_set_bits(bits, skipped);
    const uint64_t end = before + count_set_bits(bits, skipped + count);
    if (end > values_->shape()[0]) fail<FormatError>("{} has changed while it was read", what_);

    // Slot 0 is the zero, so that the loop needs no branch.
    const Scratch packed((end - begin + 1) * sizeof(float));
    auto* values = reinterpret_cast<float*>(packed.bytes().data());
    values[0] = 0;
    if (end > begin) values_->evaluate({{begin}, {end - begin}}, values + 1);
    for (uint64_t i = 0, taken = 0; i < count; ++i) {
      const uint64_t bit = static_cast<uint64_t>(bits[(skipped + i) / 8]) >> (skipped + i) % 8 & 1;
      taken += bit;
      out[i] = values[taken * bit];
    }
  }

  Location mask_;
  FormulaPtr values_;
  std::string what_;
  mutable std::mutex mutex_;
  mutable std::vector<uint64_t> ranks_;
};

class FormulaData final : public TensorData {
 public:
  FormulaData(FormulaPtr formula, std::optional<Folded> folded)
      : TensorData(formula->shape(), folded ? DType::kF32 : formula->dtype()),
        formula_(std::move(formula)),
        folded_(std::move(folded)) {}

  std::unique_ptr<TensorReader> open(const ReadContext& /*context*/) const override {
    return std::make_unique<Reader>(*this);
  }
  bool random_access() const override { return true; }
  std::optional<Folded> folded() const override { return folded_; }

  Shape piece_shape(const Shape& within, uint64_t max_values) const override {
    return row_major_piece(within, std::min(max_values, 4 * kCachedValues));
  }

 private:
  static constexpr uint64_t kCachedValues = 32 << 10;

  class Reader final : public TensorReader {
   public:
    explicit Reader(const FormulaData& data) : data_(data) {}

    void read(const Box& box, std::span<std::byte> out) override {
      const uint64_t count = element_count(box.shape);
      if (count == 0) return;
      if (count > kCachedValues)
        return for_each_half(box, out, [&](const Box& half, std::span<std::byte> part) { read(half, part); });
      if (data_.encoding() == DType::kF32 && reinterpret_cast<uintptr_t>(out.data()) % alignof(float) == 0)
        return data_.formula_->evaluate(box, reinterpret_cast<float*>(out.data()));
      const Evaluated values(*data_.formula_, box);
      transcode(DType::kF32, reinterpret_cast<const std::byte*>(values.data()), count, data_.encoding(), out.data());
    }

   private:
    const FormulaData& data_;
  };

  FormulaPtr formula_;
  std::optional<Folded> folded_;
};

}  // namespace

FormulaPtr stored_formula(Shape shape, StoredNumbers numbers) {
  return std::make_shared<Stored>(std::move(shape), std::move(numbers));
}

FormulaPtr reshaped_formula(FormulaPtr flat, Shape shape) {
  return std::make_shared<Reshaped>(std::move(flat), std::move(shape));
}

FormulaPtr sparse_formula(Shape shape, Location mask, FormulaPtr values, std::string what) {
  return std::make_shared<Sparse>(std::move(shape), std::move(mask), std::move(values), std::move(what));
}

TensorDataPtr formula_data(FormulaPtr formula, std::optional<Folded> folded) {
  return std::make_shared<FormulaData>(std::move(formula), std::move(folded));
}

}  // namespace ferry
