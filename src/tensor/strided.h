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

// Returns a tensor over memory that `owner` keeps alive. The strides are in bytes, and may be negative.
TensorDataPtr memory_data(Shape shape, DType dtype, const std::byte* first, std::vector<int64_t> strides,
                          std::shared_ptr<const void> owner);

// Returns the strides of Fortran order, in elements.
Shape column_major_strides(const Shape& shape);

// Returns how many elements of storage a tensor spans, from its first element to its last. The count saturates.
uint64_t elements_spanned(const Shape& shape, const Shape& strides);

}  // namespace ferry
