#include "models/encoders/bert_transforms.h"

#include <algorithm>

#include "base/bytes.h"
#include "tensor/low_rank.h"
#include "tensor/rearranged.h"
#include "tensor/values.h"

namespace ferry::models::bert {
namespace {

// It is a power of two, so it changes no digits, and is large enough for the enlarged classifier to fit in f16.
constexpr float kPoolerScale = 0x1p-10F;

class DiagonalReader : public TensorReader {
 public:
  explicit DiagonalReader(float value) : value_(value) {}

  void read(const Box& box, std::span<std::byte> out) override {
    std::ranges::fill(out, std::byte{0});
    for (uint64_t row = 0; box.shape.size() == 2 && row < box.shape[0]; ++row) {
      const uint64_t index = box.start[0] + row;
      if (index >= box.start[1] && index - box.start[1] < box.shape[1])
        store(&out[(row * box.shape[1] + index - box.start[1]) * sizeof(float)], value_);
    }
  }

 private:
  float value_;
};

// Returns an f32 tensor of zeros, with `value` on the diagonal if it is a matrix.
Tensor diagonal(const Shape& shape, float value) {
  const auto open = [value](const ReadContext& /*context*/) { return std::make_unique<DiagonalReader>(value); };
  return {"diagonal", computed_data(shape, DType::kF32, open)};
}

Tensor zeros(const Shape& shape) { return diagonal(shape, 0); }

Tensor rows(const Tensor& matrix, uint64_t start, uint64_t count) { return matrix.slice({{start, count}}); }
Tensor rows_from(const Tensor& matrix, uint64_t start) { return rows(matrix, start, matrix.shape()[0] - start); }

// Returns, for each position, the factors of the two types. They add up to 0.
Tensor query_shares(uint64_t count) {
  constexpr uint64_t kCertain = 3;  // [CLS], one token and [SEP] are in every query.
  std::vector<float> factors;
  for (uint64_t position = 0; position < count; ++position) {
    const float share =
        position <= kCertain ? 1 : static_cast<float>(count - position) / static_cast<float>(count - kCertain);
    factors.insert(factors.end(), {share, -share});
  }
  return Tensor::from_vector("shares", {count, 2}, std::move(factors));
}

}  // namespace

Transform skip_positions(uint64_t count) {
  return {[count](const Tensors& tensors) { return Tensors{rows_from(tensors[0], count)}; },
          [count](const Tensors& tensors, std::span<const Shape> shapes) {
            return Tensors{concatenated({zeros({count, shapes[0][1]}), tensors[0]}, 0)};
          }};
}

Transform without_token_types() {
  return {[](const Tensors& tensors) { return Tensors{tensors[0]}; },
          [](const Tensors& tensors, std::span<const Shape> shapes) {
            return Tensors{tensors[0], zeros(shapes[1])};
          }};
}

Transform types_by_position(uint64_t count) {
  const auto apply = [count](const Tensors& tensors) {
    const Tensor positions = cast(tensors[0], DType::kF32);
    const Tensor types = cast(tensors[1], DType::kF32);
    const Tensor first = rows(positions, 0, count);
    const Tensor shifted(positions.name(), low_rank_view(first, {query_shares(count), types, 1}));
    return Tensors{concatenated({shifted, rows_from(positions, count)}, 0),
                   concatenated({rows(types, 1, 1), rows(types, 0, 1), first}, 0)};
  };
  const auto undo = [count](const Tensors& tensors, std::span<const Shape> /*shapes*/) {
    const Tensor& types = tensors[1];
    return Tensors{concatenated({rows_from(types, 2), rows_from(tensors[0], count)}, 0),
                   concatenated({rows(types, 1, 1), rows(types, 0, 1)}, 0)};
  };
  return {apply, undo};
}

Transform without_pooler() {
  const Transform scale =
      map_values([](float value) { return value * kPoolerScale; }, [](float value) { return value / kPoolerScale; });
  return {[scale](const Tensors& tensors) { return scale.apply({tensors[2]}); },
          [scale](const Tensors& tensors, std::span<const Shape> shapes) {
            return Tensors{diagonal(shapes[0], kPoolerScale), zeros(shapes[1]), scale.undo(tensors, shapes.last(1))[0]};
          }};
}

}  // namespace ferry::models::bert
