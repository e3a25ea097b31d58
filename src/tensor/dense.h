// Tensors whose elements lie side by side in an Extent.
#pragma once

#include <memory>

#include "io/extent.h"
#include "tensor/data.h"

namespace ferry {

struct DenseStorage {
  std::shared_ptr<const Extent> extent;
  uint64_t offset = 0;
  bool column_major = false;  // Fortran order: the first axis is the fastest. Plain dtypes only.
  bool big_endian = false;
};

// The caller has checked that the shape is possible, and that it lies inside the extent.
std::shared_ptr<const TensorData> dense_data(Shape shape, Encoding encoding, DenseStorage storage);

}  // namespace ferry
