#include "tensor/low_rank.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <mutex>

#include "base/arithmetic.h"
#include "base/scratch.h"
#include "kernels/dequantize.h"
#include "kernels/low_rank.h"
#include "kernels/magnitude.h"
#include "tensor/runs.h"
#include "tensor/values.h"
#include "tensor/views.h"

namespace ferry {
namespace {

void scale_to_length(std::span<float> row, float length) {
  double squares = 0;
  for (const double value : row) squares += value * value;
  multiply(row.data(), row.size(), length / static_cast<float>(std::sqrt(squares)));
}

class LowRankReader final : public TensorReader {
 public:
  LowRankReader(const Tensor& base, const LowRankUpdate& update, const ReadContext& context)
      : base_(base, context),
        left_(update.left, context),
        right_(update.right.to_vector<float>()),
        lengths_(update.row_lengths ? update.row_lengths->to_vector<float>() : std::vector<float>()),
        rank_(update.right.shape()[0]),
        columns_(update.right.shape()[1]),
        scale_(update.scale) {
    if (update.column_lengths) find_column_factors(*update.column_lengths, base.shape()[0], context.poll);
  }

  // A box that spans rows, or whose rows are scaled to a length, pays for the whole of each row that it touches.
  void read(const Box& box, std::span<std::byte> out) override {
    if (out.empty()) return;
    const uint64_t first_row = box.start[0] / columns_;
    const uint64_t rows = ceil_div(box.start[0] + box.shape[0], columns_) - first_row;
    if (rows == 1 && lengths_.empty()) return read_in_row(first_row, box.start[0] % columns_, out);
    const Scratch scratch(rows * (columns_ + rank_) * sizeof(float));
    auto* values = reinterpret_cast<float*>(scratch.bytes().data());
    float* left = values + rows * columns_;
    base_.read_floats(first_row * columns_, rows * columns_, values);
    left_.read_floats(first_row * rank_, rows * rank_, left);
    add_low_rank({left, right_.data(), rows, rank_, columns_, scale_}, values);
    for (uint64_t row = 0; row < rows && !lengths_.empty(); ++row)
      scale_to_length({values + row * columns_, columns_}, lengths_[first_row + row]);
    for (uint64_t row = 0; row < rows && !column_factors_.empty(); ++row)
      apply(Operation::kMultiply, {column_factors_.data()}, values + row * columns_, columns_);
    std::copy_n(&scratch.bytes()[box.start[0] % columns_ * sizeof(float)], out.size(), out.data());
  }

  void verify(const Poll& poll) override {
    base_.verify(poll);
    left_.verify(poll);
  }

 private:
  // Computes only a part of one row. A transposition asks for many such parts.
  void read_in_row(uint64_t row, uint64_t column, std::span<std::byte> out) const {
    const uint64_t count = out.size() / sizeof(float);
    const Scratch scratch((count + rank_) * sizeof(float));
    auto* values = reinterpret_cast<float*>(scratch.bytes().data());
    float* left = values + count;
    base_.read_floats(row * columns_ + column, count, values);
    left_.read_floats(row * rank_, rank_, left);
    add_low_rank({left, right_.data() + column, 1, rank_, count, scale_, columns_}, values);
    if (!column_factors_.empty()) apply(Operation::kMultiply, {column_factors_.data() + column}, values, count);
    std::copy_n(scratch.bytes().data(), out.size(), out.data());
  }

  void find_column_factors(const Tensor& lengths, uint64_t rows, const Poll& poll) {
    const uint64_t step = ceil_div(uint64_t{64} << 10, columns_);
    std::vector<float> values;
    std::vector<double> squares(columns_);
    for (uint64_t row = 0; row < rows; row += step) {
      if (poll) poll();
      values.resize(std::min(step, rows - row) * columns_);
      read({{row * columns_}, {values.size()}}, std::as_writable_bytes(std::span(values)));
      for (size_t at = 0; at < values.size(); at += columns_) {
        for (size_t i = 0; i < columns_; ++i) squares[i] += double{values[at + i]} * values[at + i];
      }
    }
    column_factors_ = lengths.to_vector<float>();
    for (size_t i = 0; i < columns_; ++i) column_factors_[i] /= static_cast<float>(std::sqrt(squares[i]));
  }

  RunReader base_;
  RunReader left_;
  std::vector<float> right_;
  std::vector<float> lengths_;
  std::vector<float> column_factors_;
  uint64_t rank_;
  uint64_t columns_;
  float scale_;
};

// The view is flat, and `low_rank_view` reshapes it.
class LowRankView final : public TensorData {
 public:
  LowRankView(const Tensor& base, LowRankUpdate update)
      : TensorData({base.size()}, DType::kF32), base_(base), update_(std::move(update)) {}

  std::unique_ptr<TensorReader> open(const ReadContext& context) const override {
    return std::make_unique<LowRankReader>(base_, update_, context);
  }

  void list_reads(const Box& box, ReadList& reads) const override {
    if (box.shape != shape()) return;
    for (const Tensor* part : {&update_.right, &update_.left, &base_}) list_all_reads(*part->data(), reads);
  }

  Shape piece_shape(const Shape& within, uint64_t max_values) const override {
    return row_major_piece(within, std::max(max_values, base_.shape()[1]));
  }

 private:
  Tensor base_;
  LowRankUpdate update_;
};

class StackReader final : public TensorReader {
 public:
  StackReader(const std::vector<Tensor>& matrices, const ReadContext& context)
      : matrices_(matrices), context_(context.for_part()), readers_(matrices.size()) {}

  void read(const Box& box, std::span<std::byte> out) override {
    const uint64_t size = matrices_[0].size();
    for (uint64_t done = 0, count = 0; done < box.shape[0]; done += count) {
      const uint64_t at = box.start[0] + done;
      count = std::min(box.shape[0] - done, size - at % size);
      reader_of(at / size)->read_elements(at % size, count, &out[done * sizeof(float)]);
    }
  }

  void verify(const Poll& poll) override {
    for (const auto& reader : newest_) {
      if (reader) reader->verify(poll);
    }
  }

 private:
  // A reader stays open while a thread uses it, or while it is among the newest.
  std::shared_ptr<const RunReader> reader_of(size_t index) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<const RunReader> reader = readers_[index].lock();
    if (reader) return reader;
    readers_[index] = reader = std::make_shared<RunReader>(matrices_[index], context_);
    return newest_[opened_++ % newest_.size()] = reader;
  }

  const std::vector<Tensor>& matrices_;
  ReadContext context_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<const RunReader>> readers_;
  std::array<std::shared_ptr<const RunReader>, 2> newest_;
  size_t opened_ = 0;
};

class MeanRowsReader final : public TensorReader {
 public:
  MeanRowsReader(const Tensor& matrix, const ReadContext& context) : mean_(matrix.shape()[1]) {
    const uint64_t rows = matrix.shape()[0];
    const RunReader reader(matrix, context);
    std::vector<double> sums(mean_.size());
    for (uint64_t row = 0; row < rows; ++row) {
      if (context.poll) context.poll();
      reader.read_floats(row * mean_.size(), mean_.size(), mean_.data());
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += mean_[i];
    }
    for (size_t i = 0; i < sums.size(); ++i) mean_[i] = static_cast<float>(sums[i] / static_cast<double>(rows));
  }

  void read(const Box& box, std::span<std::byte> out) override {
    const auto row = std::as_bytes(std::span(mean_).subspan(box.start[1], box.shape[1]));
    for (size_t at = 0; at < out.size(); at += row.size()) std::ranges::copy(row, &out[at]);
  }

 private:
  std::vector<float> mean_;
};

}  // namespace

TensorDataPtr low_rank_view(const Tensor& base, LowRankUpdate update) {
  return reshape_view(std::make_shared<LowRankView>(base, std::move(update)), base.shape());
}

TensorDataPtr stack_view(std::vector<Tensor> matrices) {
  const Shape shape = {matrices.size(), matrices[0].shape()[0], matrices[0].shape()[1]};
  const Shape flat = {element_count(shape)};
  for (Tensor& matrix : matrices) matrix = cast(matrix, DType::kF32);
  const auto shared = std::make_shared<const std::vector<Tensor>>(std::move(matrices));
  const auto open = [shared](const ReadContext& context) { return std::make_unique<StackReader>(*shared, context); };
  const auto list_reads = [shared, flat](const Box& box, ReadList& reads) {
    if (box.shape != flat) return;
    for (const Tensor& matrix : *shared) list_all_reads(*matrix.data(), reads);
  };
  return reshape_view(computed_data(flat, DType::kF32, open, list_reads), shape);
}

TensorDataPtr replaced_rows_view(const Tensor& base, const std::vector<uint64_t>& places, const Tensor& rows) {
  const uint64_t columns = base.shape()[1];
  std::map<uint64_t, uint64_t> starts;
  for (size_t i = 0; i < places.size(); ++i) starts[places[i]] = i * columns;
  const auto values = std::make_shared<const std::vector<float>>(rows.to_vector<float>());
  const auto derive = [starts, values](const Box& box, std::span<const std::byte> in, std::span<std::byte> out) {
    std::ranges::copy(in, out.begin());
    const auto end = starts.lower_bound(box.start[0] + box.shape[0]);
    for (auto row = starts.lower_bound(box.start[0]); row != end; ++row) {
      const auto bytes = std::as_bytes(std::span(*values).subspan(row->second + box.start[1], box.shape[1]));
      std::ranges::copy(bytes, out.subspan((row->first - box.start[0]) * bytes.size()).begin());
    }
  };
  return derived_view(cast(base, DType::kF32).data(), DType::kF32, derive);
}

TensorDataPtr mean_rows_view(const Tensor& matrix, uint64_t count) {
  const auto open = [matrix](const ReadContext& context) { return std::make_unique<MeanRowsReader>(matrix, context); };
  return computed_data({count, matrix.shape()[1]}, DType::kF32, open);
}

}  // namespace ferry
