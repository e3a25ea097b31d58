#include "models/encoders/bert_transforms.h"

#include "tensor/rearranged.h"
#include "tensor/sparse.h"

namespace ferry::models::bert {
namespace {

// It is a power of two, so it changes no digits, and is large enough for the enlarged classifier to fit in f16.
constexpr float kPoolerScale = 0x1p-10F;

Tensor small_identity(const Shape& shape) {
  std::vector<SparseEntry> diagonal;
  for (uint64_t i = 0; i < shape[0]; ++i) diagonal.push_back({i, i, kPoolerScale});
  return sparse(shape, std::move(diagonal));
}

}  // namespace

Transform skip_positions(uint64_t count) {
  return {[count](const Tensors& tensors) {
            return Tensors{tensors[0].slice({{count, tensors[0].shape()[0] - count}})};
          },
          [count](const Tensors& tensors, std::span<const Shape> shapes) {
            return Tensors{concatenated({sparse({count, shapes[0][1]}), tensors[0]}, 0)};
          }};
}

Transform without_token_types() {
  return {[](const Tensors& tensors) { return Tensors{tensors[0]}; },
          [](const Tensors& tensors, std::span<const Shape> shapes) {
            return Tensors{tensors[0], sparse(shapes[1])};
          }};
}

Transform without_pooler() {
  const Transform scale =
      map_values([](float value) { return value * kPoolerScale; }, [](float value) { return value / kPoolerScale; });
  return {[scale](const Tensors& tensors) { return scale.apply({tensors[2]}); },
          [scale](const Tensors& tensors, std::span<const Shape> shapes) {
            return Tensors{small_identity(shapes[0]), sparse({1, shapes[1][0]}).reshape(shapes[1]),
                           scale.undo(tensors, shapes.last(1))[0]};
          }};
}

}  // namespace ferry::models::bert
