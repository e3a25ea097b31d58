#include "tensor/scattered.h"

#include <algorithm>
#include <utility>

#include "tensor/runs.h"
#include "tensor/transposed.h"

namespace ferry {
namespace {

// The distances between neighbours in a row-major matrix: along the axis that a map acts on, and along the other.
struct MatrixStrides {
  MatrixStrides(const Shape& shape, size_t axis) : mapped(axis == 0 ? shape[1] : 1), other(axis == 0 ? 1 : shape[1]) {}

  uint64_t mapped;
  uint64_t other;
};

// Returns the parts of the piece's runs that lead into `count` indexes from `start` on, which then count from 0.
std::vector<IndexRun> runs_into(const Scattered& piece, uint64_t start, uint64_t count) {
  std::vector<IndexRun> runs;
  for (IndexRun run : *piece.map) {
    if (piece.is_reversed) std::swap(run.from, run.to);
    const uint64_t begin = std::max<uint64_t>(run.to, start);
    const uint64_t end = std::min(uint64_t{run.to} + run.count, start + count);
    if (begin >= end) continue;
    runs.push_back({static_cast<uint32_t>(run.from + (begin - run.to)), static_cast<uint32_t>(begin - start),
                    static_cast<uint32_t>(end - begin)});
  }
  return runs;
}

std::vector<float> read_matrix_box(const RunReader& reader, uint64_t columns, const Box& box) {
  std::vector<float> values(element_count(box.shape));
  const uint64_t run = box.shape[1] == columns ? values.size() : box.shape[1];
  for (uint64_t done = 0; done < values.size(); done += run)
    reader.read_floats((box.start[0] + done / run) * columns + box.start[1], run, &values[done]);
  return values;
}

// Adds a piece to `sum`, which holds `box` of the result. It reads the smallest box of the piece that is needed.
void add_scattered(const Scattered& piece, const RunReader& reader, const Box& box, float* sum) {
  const size_t axis = piece.axis;
  const std::vector<IndexRun> runs = runs_into(piece, box.start[axis], box.shape[axis]);
  const auto count_before = [&](uint64_t index) {
    const uint64_t count = index <= piece.first ? 0 : (index - piece.first - 1) / piece.step + 1;
    return std::min(count, piece.values.shape()[1 - axis]);
  };
  const uint64_t skipped = count_before(box.start[1 - axis]);
  const uint64_t length = count_before(box.start[1 - axis] + box.shape[1 - axis]) - skipped;
  if (runs.empty() || length == 0) return;

  const uint64_t lowest = std::ranges::min(runs, {}, &IndexRun::from).from;
  uint64_t span = 0;
  for (const IndexRun& run : runs) span = std::max(span, run.from - lowest + run.count);
  const Box needed = axis == 0 ? Box{{lowest, skipped}, {span, length}} : Box{{skipped, lowest}, {length, span}};
  const std::vector<float> values = read_matrix_box(reader, piece.values.shape()[1], needed);

  const MatrixStrides from(needed.shape, axis);
  const MatrixStrides to(box.shape, axis);
  const uint64_t first = piece.first + skipped * piece.step - box.start[1 - axis];
  for (const IndexRun& run : runs) {
    for (uint64_t i = 0; i < run.count; ++i) {
      const float* in = &values[(run.from - lowest + i) * from.mapped];
      float* out = &sum[(run.to + i) * to.mapped + first * to.other];
      for (uint64_t k = 0; k < length; ++k) out[k * piece.step * to.other] += piece.factor * in[k * from.other];
    }
  }
}

class ScatteredReader final : public TensorReader {
 public:
  ScatteredReader(std::span<const Scattered> pieces, const ReadContext& context) : pieces_(pieces) {
    for (const Scattered& piece : pieces) readers_.emplace_back(piece.values, context);
  }

  void read(const Box& box, std::span<std::byte> out) override {
    std::vector<float> sum(element_count(box.shape));
    for (size_t i = 0; i < pieces_.size(); ++i) add_scattered(pieces_[i], readers_[i], box, sum.data());
    std::ranges::copy(std::as_bytes(std::span(sum)), out.begin());
  }

  void verify(const Poll& poll) override {
    for (const RunReader& reader : readers_) reader.verify(poll);
  }

 private:
  std::span<const Scattered> pieces_;
  std::vector<RunReader> readers_;
};

}  // namespace

TensorDataPtr scattered_view(const Shape& shape, size_t axis, std::vector<Scattered> pieces) {
  // A RunReader transposes a piece once, tile by tile, where each box would otherwise read a few values of every row.
  for (Scattered& piece : pieces) {
    if (std::exchange(piece.axis, axis) != axis) piece.values = transposed(piece.values);
  }
  return computed_data(shape, DType::kF32, [pieces = std::move(pieces)](const ReadContext& context) {
    return std::make_unique<ScatteredReader>(pieces, context);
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
