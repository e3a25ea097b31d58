// The transforms run on lazy tensors of "labels", in which each value is its own number among the weight's values.
// The labels in the first column of a resulting matrix then tell where each row came from, and those in a row tell the
// same for each column. So the work grows with the sides of a matrix, and not with its area.
#include "models/lora/blocks.h"

#include <algorithm>
#include <map>

#include "base/bytes.h"
#include "base/fail.h"
#include "models/lora/changes.h"

namespace ferry::lora {
namespace {

constexpr uint64_t kLongestSide = 1 << 24;

class LabelReader final : public TensorReader {
 public:
  explicit LabelReader(uint64_t first) : first_(first) {}

  void read(const Box& box, std::span<std::byte> out) override {
    for (uint64_t i = 0; i < box.shape[0]; ++i) store(&out[i * sizeof(uint64_t)], first_ + box.start[0] + i);
  }

 private:
  uint64_t first_;
};

// The place in the folder that a label stands for.
struct Origin {
  MatrixIndex matrix;
  uint64_t row;
  uint64_t column;

  Origin swapped_if(bool swaps) const { return swaps ? Origin{matrix, column, row} : *this; }
  bool operator==(const Origin&) const = default;
};

void add_index_pair(std::vector<IndexRun>& runs, uint64_t from, uint64_t to) {
  if (!runs.empty() && runs.back().from + runs.back().count == from && runs.back().to + runs.back().count == to) {
    ++runs.back().count;
  } else {
    runs.push_back({static_cast<uint32_t>(from), static_cast<uint32_t>(to), 1});
  }
}

IndexMap shared_map(std::vector<IndexRun> runs) {
  return std::make_shared<const std::vector<IndexRun>>(std::move(runs));
}

// Whether a transform has made up the tensor of zeros, because llama.cpp needs one that the model lacks. No label is 0.
bool is_filler(const Tensor& tensor) {
  return is_all_zero(tensor.slice(std::vector<Range>(tensor.shape().size(), {0, 1})));
}

// Returns a matrix of labels without the rows and the columns of zeros that a transform has added after its own.
Tensor without_padding(const Tensor& labels) {
  const Shape& shape = labels.shape();
  if (shape.size() != 2 || !is_all_zero(labels.slice({{shape[0] - 1, 1}, {shape[1] - 1, 1}}))) return labels;
  const auto count_own = [](const Tensor& line) {
    const std::vector<uint64_t> values = line.to_vector<uint64_t>();
    return static_cast<uint64_t>(std::ranges::find(values, 0U) - values.begin());
  };
  return labels.slice({{0, count_own(labels.slice({{0, shape[0]}, {0, 1}}))}, {0, count_own(labels.slice({{0, 1}}))}});
}

class Tracer {
 public:
  explicit Tracer(const models::Weight& weight) : weight_(weight) {}

  std::optional<std::vector<Block>> trace() {
    const models::Tensors stored = labels_in_gguf();
    for (size_t i = 0; i < stored.size(); ++i) {
      if (is_filler(stored[i])) continue;
      // A transform that computes values gives floats.
      if (stored[i].encoding() != DType::kU64 || stored[i].shape().size() > 3 ||
          !trace_stack(without_padding(stored[i]), i))
        return std::nullopt;
    }
    return std::move(blocks_);
  }

 private:
  models::Tensors labels_in_gguf() {
    models::Weight labelled{.folder = {}, .gguf = weight_.gguf, .transforms = weight_.transforms};
    uint64_t first = 1;
    for (const auto& [name, shape] : weight_.folder) {
      const auto open = [first](const ReadContext& /*context*/) { return std::make_unique<LabelReader>(first); };
      labelled.tensors.push_back(Tensor(name, computed_data({element_count(shape)}, DType::kU64, open)).reshape(shape));
      firsts_.push_back(first);
      first += element_count(shape);
    }
    return labelled.to_gguf();
  }

  // Returns the origins of a box, which has three axes even if the tensor has fewer.
  std::vector<Origin> origins_in(const Tensor& tensor, Box box) const {
    for (Shape* part : {&box.start, &box.shape})
      part->erase(part->begin(), part->end() - static_cast<ptrdiff_t>(tensor.shape().size()));
    std::vector<uint64_t> labels(element_count(box.shape));
    tensor.read(box, DType::kU64, std::as_writable_bytes(std::span(labels)));
    std::vector<Origin> origins;
    for (const uint64_t label : labels) {
      const auto slot = static_cast<size_t>(std::ranges::upper_bound(firsts_, label) - firsts_.begin()) - 1;
      const StackShape shape(weight_.folder[slot].shape);
      const uint64_t row = (label - firsts_[slot]) / shape.columns;
      origins.push_back({{slot, row / shape.rows}, row % shape.rows, (label - firsts_[slot]) % shape.columns});
    }
    return origins;
  }

  // Only the first matrix of a stack is traced in full, if the corners of the others show that they are like it.
  bool trace_stack(const Tensor& tensor, size_t index) {
    const StackShape shape(tensor.shape());
    const size_t start = blocks_.size();
    if (!trace_matrix(tensor, {index, 0})) return false;
    std::vector<Block> others;
    bool are_alike = true;
    for (const Block& block : std::span(blocks_).subspan(start)) {
      const uint64_t last_row = block.rows->back().to + block.rows->back().count - 1;
      const std::vector<Origin> top = origins_in(tensor, {{0, block.rows->front().to, 0}, {shape.count, 1, 1}});
      const std::vector<Origin> end = origins_in(tensor, {{0, last_row, shape.columns - 1}, {shape.count, 1, 1}});
      for (uint64_t i = 1; i < shape.count; ++i) {
        const MatrixIndex from = top[i].matrix;
        are_alike = are_alike && top[i] == Origin{from, top[0].row, top[0].column} &&
                    end[i] == Origin{from, end[0].row, end[0].column};
        others.push_back({{index, i}, from, block.is_transposed, block.rows, block.columns});
      }
    }
    if (are_alike) blocks_.insert(blocks_.end(), others.begin(), others.end());
    for (uint64_t i = 1; i < shape.count && !are_alike; ++i) {
      if (!trace_matrix(tensor, {index, i})) return false;
    }
    return true;
  }

  bool trace_matrix(const Tensor& tensor, MatrixIndex index) {
    const StackShape shape(tensor.shape());
    const std::vector<Origin> starts = origins_in(tensor, {{index.matrix, 0, 0}, {1, shape.rows, 1}});
    std::map<MatrixIndex, std::vector<uint64_t>> rows_by_origin;
    for (uint64_t row = 0; row < shape.rows; ++row) rows_by_origin[starts[row].matrix].push_back(row);
    return std::ranges::all_of(rows_by_origin,
                               [&](const auto& entry) { return trace_block(tensor, index, entry.second, starts); });
  }

  // The last of the block's rows gives the order of the columns, and the first value of every row must agree with it.
  bool trace_block(const Tensor& tensor, MatrixIndex index, std::span<const uint64_t> rows,
                   std::span<const Origin> starts) {
    const uint64_t width = StackShape(tensor.shape()).columns;
    const std::vector<Origin> last = origins_in(tensor, {{index.matrix, rows.back(), 0}, {1, 1, width}});
    const bool swaps = width > 1 ? last[0].row != last[1].row : starts[rows[0]].column != last[0].column;
    const Origin corner = last[0].swapped_if(swaps);
    std::vector<IndexRun> row_runs;
    for (const uint64_t row : rows) {
      const Origin origin = starts[row].swapped_if(swaps);
      if (origin.column != corner.column) return false;
      add_index_pair(row_runs, origin.row, row);
    }
    std::vector<IndexRun> column_runs;
    for (uint64_t column = 0; column < width; ++column) {
      const Origin origin = last[column].swapped_if(swaps);
      if (origin.matrix != corner.matrix || origin.row != corner.row) return false;
      add_index_pair(column_runs, origin.column, column);
    }
    blocks_.push_back(
        {index, corner.matrix, swaps, shared_map(std::move(row_runs)), shared_map(std::move(column_runs))});
    return true;
  }

  const models::Weight& weight_;
  std::vector<uint64_t> firsts_;  // The first label of each tensor of the folder.
  std::vector<Block> blocks_;
};

}  // namespace

StackShape::StackShape(const Shape& shape)
    : count(matrix_count(shape)),
      rows(shape.size() < 2 ? 1 : shape[shape.size() - 2]),
      columns(shape.empty() ? 1 : shape.back()) {}

std::optional<std::vector<Block>> blocks_of(const models::Weight& weight) {
  std::vector<Shape> shapes = weight.gguf_shapes();
  for (const models::Slot& slot : weight.folder) shapes.push_back(slot.shape);
  for (const Shape& shape : shapes) {
    if (shape.empty() || element_count(shape) == 0) return std::nullopt;
    if (std::ranges::max(shape) > kLongestSide || StackShape(shape).count > kLargestStack) {
      fail<UnsupportedError>("the model's sizes give {} the shape {}, which is too large for an adapter",
                             quote(weight.gguf[0]), format_shape(shape));
    }
  }
  return Tracer(weight).trace();
}

}  // namespace ferry::lora
