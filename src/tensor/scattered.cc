#include "tensor/scattered.h"

#include <algorithm>

#include "tensor/held.h"
#include "tensor/runs.h"

namespace ferry {
namespace {

// The distances between neighbours in a row-major matrix: along the axis that a map acts on, and along the other.
struct MatrixStrides {
  MatrixStrides(const Shape& shape, size_t axis) : mapped(axis == 0 ? shape[1] : 1), other(axis == 0 ? 1 : shape[1]) {}

  uint64_t mapped;
  uint64_t other;
};

void add_scattered(const Scattered& piece, const MatrixStrides& to, float* sum) {
  const std::vector<float> values = piece.values.to_vector<float>();
  const MatrixStrides from(piece.values.shape(), piece.axis);
  const uint64_t length = piece.values.shape()[1 - piece.axis];
  for (IndexRun run : *piece.map) {
    if (piece.is_reversed) std::swap(run.from, run.to);
    for (uint64_t i = 0; i < run.count; ++i) {
      const float* in = &values[(run.from + i) * from.mapped];
      float* out = &sum[(run.to + i) * to.mapped + piece.first * to.other];
      for (uint64_t k = 0; k < length; ++k) out[k * piece.step * to.other] += piece.factor * in[k * from.other];
    }
  }
}

}  // namespace

TensorDataPtr scattered_view(const Shape& shape, size_t axis, std::vector<Scattered> pieces) {
  return held_view(shape, 0, [shape, axis, pieces = std::move(pieces)](const ReadContext& context) {
    const auto sum = std::make_shared<std::vector<float>>(element_count(shape));
    for (const Scattered& piece : pieces) {
      if (context.poll) context.poll();
      add_scattered(piece, {shape, axis}, sum->data());
    }
    return HeldFloats(sum);
  });
}

bool is_all_zero(const Tensor& tensor) {
  const RunReader reader(tensor, {poll_this_thread});
  std::vector<float> values;
  for (uint64_t done = 0; done < tensor.size(); done += values.size()) {
    poll_this_thread();
    values.resize(std::min<uint64_t>(64 << 10, tensor.size() - done));
    reader.read_floats(done, values.size(), values.data());
    if (std::ranges::any_of(values, [](float value) { return value != 0; })) return false;
  }
  return true;
}

}  // namespace ferry
