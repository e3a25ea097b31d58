// How much each column of a tensor matters, for the encoders that take an importance matrix.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "tensorferry/tensor.h"

namespace ferry {

// Has an importance value for each column of each matrix of a tensor. The values stay in their file until they are
// needed, since for a large mixture of experts they come to a gigabyte.
class Importance {
 public:
  // The importance values are means: `sums` is cut into as many equal slices as there are `counts`, and each slice is
  // divided by its count. A slice whose count is not above 0 has the importance 1.
  explicit Importance(const Tensor& sums, std::vector<float> counts = {1});

  uint64_t size() const { return sums_.size(); }
  bool fits(const Shape& shape) const;

  // Throws an Error that names the tensor, unless the shapes fit and every importance value is from 0 to 1e18.
  void check(const Tensor& tensor) const;

  // Reads the importance values for the matrix of that index. `out` must have the length of a row.
  void read(uint64_t matrix, std::span<float> out) const;

 private:
  Shape shape_;
  Tensor sums_;  // Flat.
  std::vector<float> counts_;
  mutable std::atomic<bool> has_valid_values_ = false;  // Saves reading the values for each further `check`.
};

}  // namespace ferry
