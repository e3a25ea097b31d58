// How much each column of a tensor matters, for the encoders that take an importance matrix.
#pragma once

#include <span>
#include <vector>

#include "tensorferry/tensor.h"

namespace ferry {

// A number for each column of each matrix of a tensor. They stay in their file until they are needed, since for a large
// mixture of experts they come to a gigabyte.
class Importance {
 public:
  // `sums` is cut into a part for each of `counts`, and divided by it. Where a count is not above 0, the importance
  // is 1.
  explicit Importance(const Tensor& sums, std::vector<float> counts = {1});

  uint64_t size() const { return sums_.size(); }
  bool fits(const Shape& shape) const;

  // Throws Error, naming the tensor, unless it fits and every number is usable.
  void check(const Tensor& tensor) const;

  // Fills `out`, which has the length of a row, for the matrix of that index.
  void read(uint64_t matrix, std::span<float> out) const;

 private:
  Shape shape_;
  Tensor sums_;  // Flat.
  std::vector<float> counts_;
};

}  // namespace ferry
