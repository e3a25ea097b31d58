#include "tensor/importance.h"

#include <algorithm>

#include "base/fail.h"
#include "tensor/geometry.h"

namespace ferry {

Importance::Importance(const Tensor& sums, std::vector<float> counts)
    : sums_(sums.reshape({sums.size()})), counts_(std::move(counts)) {}

bool Importance::fits(const Shape& shape) const {
  return !shape.empty() && size() == matrix_count(shape) * shape.back();
}

void Importance::check(const Tensor& tensor) const {
  const Shape& shape = tensor.shape();
  if (!fits(shape)) {
    fail<Error>("the importance matrix has {} for tensor {}, whose shape {} needs {}; it may be of another model",
                count_of(size(), "value"), quote(tensor.name()), format_shape(shape),
                with_commas(shape.empty() ? 0 : matrix_count(shape) * shape.back()));
  }
  constexpr float kLargest = 1e18F;  // Beyond it, the searches' sums could overflow.
  std::vector<float> row(size() == 0 ? 0 : shape.back());
  for (uint64_t matrix = 0; matrix * row.size() < size(); ++matrix) {
    read(matrix, row);
    const auto bad = std::ranges::find_if(row, [](float value) { return !(value >= 0 && value <= kLargest); });
    if (bad != row.end()) {
      fail<Error>("the importance matrix has the value {} for tensor {}, where it needs 0 to {}; compute it again",
                  *bad, quote(tensor.name()), kLargest);
    }
  }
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
