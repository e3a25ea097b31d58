#include "tensor/importance.h"

#include <algorithm>

#include "base/fail.h"
#include "tensor/geometry.h"

namespace ferry {

Importance::Importance(const Tensor& sums, std::vector<float> counts)
    : shape_(sums.shape()), sums_(sums.reshape({sums.size()})), counts_(std::move(counts)) {}

bool Importance::fits(const Shape& shape) const {
  if (shape.empty() || size() != matrix_count(shape) * shape.back()) return false;
  // The importance values may be given as a vector. Otherwise their last axis must match the tensor's columns, which
  // rules out a transposed importance matrix.
  return std::ranges::count(shape_, size()) != 0 || shape_.empty() || shape_.back() == shape.back();
}

void Importance::check(const Tensor& tensor) const {
  const Shape& shape = tensor.shape();
  if (!fits(shape)) {
    const uint64_t columns = shape.empty() ? 0 : shape.back();
    fail<Error>(
        "the importance matrix has {} of shape {} for tensor {}, whose shape {} needs {}; use one that was made for "
        "these weights",
        count_of(size(), "value"), format_shape(shape_), quote(tensor.name()), format_shape(shape),
        matrix_count(shape) == 1 ? with_commas(columns) : format_shape({matrix_count(shape), columns}));
  }
  if (has_valid_values_) return;
  constexpr float kLargest = 1e18F;  // Larger values could make the sums in the encoders' searches NaN.
  std::vector<float> row(size() == 0 ? 0 : shape.back());
  for (uint64_t matrix = 0; matrix * row.size() < size(); ++matrix) {
    read(matrix, row);
    const auto bad = std::ranges::find_if(row, [](float value) { return !(value >= 0 && value <= kLargest); });
    if (bad != row.end()) {
      fail<Error>("the importance matrix has the value {} for tensor {}, where it needs 0 to {}; compute it again",
                  *bad, quote(tensor.name()), kLargest);
    }
  }
  has_valid_values_ = true;
}

void Importance::read(uint64_t matrix, std::span<float> out) const {
  const uint64_t first = matrix * out.size();
  sums_.read({{first}, {out.size()}}, DType::kF32, std::as_writable_bytes(out));
  const uint64_t part = size() / counts_.size();
  for (uint64_t done = 0; done < out.size();) {
    const float count = counts_[(first + done) / part];
    const std::span<float> own = out.subspan(done, std::min(out.size() - done, part - (first + done) % part));
    for (float& value : own) value = count > 0 ? value / count : 1;
    done += own.size();
  }
}

}  // namespace ferry
