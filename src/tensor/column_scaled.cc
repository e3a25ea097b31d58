#include "tensor/column_scaled.h"

#include "base/scratch.h"
#include "tensor/runs.h"

namespace ferry {
namespace {

Box columns_of(const Box& box) { return {{box.start[1]}, {box.shape[1]}}; }

class ColumnScaled final : public TensorData {
 public:
  ColumnScaled(TensorDataPtr matrix, Operation operation, TensorDataPtr factors)
      : TensorData(matrix->shape(), DType::kF32),
        matrix_(std::move(matrix)),
        operation_(operation),
        factors_(std::move(factors)) {}

  std::unique_ptr<TensorReader> open(const ReadContext& context) const override {
    return std::make_unique<Reader>(*this, context);
  }

  void list_reads(const Box& box, ReadList& reads) const override {
    factors_->list_reads(columns_of(box), reads);
    matrix_->list_reads(box, reads);
  }

 private:
  class Reader final : public TensorReader {
   public:
    Reader(const ColumnScaled& data, const ReadContext& context)
        : data_(data),
          matrix_(data.matrix_->open(context.for_part(context.within))),
          factors_(data.factors_->open(context.for_part())) {}

    void read(const Box& box, std::span<std::byte> out) override {
      if (out.empty()) return;
      const uint64_t columns = box.shape[1];
      const Scratch scratch(columns * sizeof(float));
      auto* factors = reinterpret_cast<float*>(scratch.bytes().data());
      auto* values = reinterpret_cast<float*>(out.data());
      read_floats(*factors_, data_.factors_->encoding(), columns_of(box), factors);
      read_floats(*matrix_, data_.matrix_->encoding(), box, values);
      for (uint64_t row = 0; row < box.shape[0]; ++row)
        apply(data_.operation_, {factors, 1}, values + row * columns, columns);
    }

    void verify(const Poll& poll) override {
      matrix_->verify(poll);
      factors_->verify(poll);
    }

   private:
    const ColumnScaled& data_;
    std::unique_ptr<TensorReader> matrix_;
    std::unique_ptr<TensorReader> factors_;
  };

  TensorDataPtr matrix_;
  Operation operation_;
  TensorDataPtr factors_;
};

}  // namespace

TensorDataPtr column_scaled_view(const TensorDataPtr& matrix, Operation operation, const TensorDataPtr& factors) {
  return std::make_shared<ColumnScaled>(matrix, operation, factors);
}

}  // namespace ferry
