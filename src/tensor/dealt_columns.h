// Views of every n-th column of a matrix. Reading one such view takes a pass over the whole matrix, so each pass serves
// many of them, and the results of the last few passes are kept.
#pragma once

#include <memory>
#include <vector>

#include "tensor/data.h"

namespace ferry {

// All views from one dealer share its cache, and may outlive it.
class ColumnDealer {
 public:
  struct Cache;
  ColumnDealer();

  // Returns `count` f32 matrices, of which matrix i has the columns i, i + count, i + 2 * count and so on. `matrix`
  // must hold floats and not be empty, and `count` must divide its number of columns.
  std::vector<Tensor> deal(const Tensor& matrix, uint64_t count) const;

 private:
  std::shared_ptr<Cache> cache_;
};

}  // namespace ferry
