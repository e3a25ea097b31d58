#include "tensor/low_rank.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/scratch.h"
#include "kernels/low_rank.h"
#include "kernels/magnitude.h"
#include "tensor/runs.h"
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
        scale_(update.scale) {}

  // Whole rows are made, so a box that starts or ends inside one costs that row.
  void read(const Box& box, std::span<std::byte> out) override {
    if (out.empty()) return;
    const uint64_t first_row = box.start[0] / columns_;
    const uint64_t rows = ceil_div(box.start[0] + box.shape[0], columns_) - first_row;
    const Scratch scratch(rows * (columns_ + rank_) * sizeof(float));
    auto* values = reinterpret_cast<float*>(scratch.bytes().data());
    float* left = values + rows * columns_;
    base_.read_floats(first_row * columns_, rows * columns_, values);
    left_.read_floats(first_row * rank_, rows * rank_, left);
    add_low_rank({left, right_.data(), rows, rank_, columns_, scale_}, values);
    for (uint64_t row = 0; row < rows && !lengths_.empty(); ++row)
      scale_to_length({values + row * columns_, columns_}, lengths_[first_row + row]);
    std::copy_n(&scratch.bytes()[box.start[0] % columns_ * sizeof(float)], out.size(), out.data());
  }

  void verify(Verify effort, const Poll& poll) override {
    base_.verify(effort, poll);
    left_.verify(effort, poll);
  }

 private:
  RunReader base_;
  RunReader left_;
  std::vector<float> right_;
  std::vector<float> lengths_;
  uint64_t rank_;
  uint64_t columns_;
  float scale_;
};

// With one axis.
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

}  // namespace

TensorDataPtr low_rank_view(const Tensor& base, LowRankUpdate update) {
  return reshape_view(std::make_shared<LowRankView>(base, std::move(update)), base.shape());
}

}  // namespace ferry
