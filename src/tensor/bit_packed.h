// Tensors that are stored as one stream of bits, in row-major order and with no padding between rows. The bits fill
// each byte from its lowest. The caller must check that the source holds the whole stream.
#pragma once

#include <string>

#include "tensor/data.h"

namespace ferry {

// Returns integers of 1 to 8 `bits`, each widened to `dtype`, which is u8 or i8.
TensorDataPtr bit_packed_data(Shape shape, DType dtype, uint32_t bits, Location location);

// Returns the dense form of a sparse tensor. `mask` has a bit for each element. The elements whose bit is set take
// `values` in order, and the others are 0. `values` has one axis, and elements of 1, 2 or 4 bytes. Reading throws
// FormatError, with a message that starts with `what`, if the number of set bits is not the number of values.
TensorDataPtr bitmask_sparse_view(Shape shape, Location mask, TensorDataPtr values, std::string what);

}  // namespace ferry
