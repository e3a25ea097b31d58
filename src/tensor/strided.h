// Tensors whose elements lie at regular steps: row-major data, Fortran order, and PyTorch's views.
#pragma once

#include <memory>
#include <vector>

#include "io/extent.h"
#include "tensor/data.h"

namespace ferry {

struct Storage {
  std::shared_ptr<const Extent> extent;
  uint64_t offset = 0;  // In bytes.
  Shape strides = {};   // In elements, for plain dtypes only. Empty for row-major order.
  bool big_endian = false;
  float scale = 1;
};

// The caller has checked that the shape is possible, and that every element lies inside the extent.
TensorDataPtr strided_data(Shape shape, Encoding encoding, Storage storage);

// Elements in memory, with strides in bytes, of either sign.
TensorDataPtr memory_data(Shape shape, DType dtype, const std::byte* first, std::vector<int64_t> strides,
                          std::shared_ptr<const void> owner);

// The strides of Fortran order.
Shape column_major_strides(const Shape& shape);

// From the first element to the last, both included; 0 if there are none. Saturates.
uint64_t elements_spanned(const Shape& shape, const Shape& strides);

}  // namespace ferry
