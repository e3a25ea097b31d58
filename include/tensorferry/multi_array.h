/// Tensors to and from the layouts of Core ML's MLMultiArray. This header is plain C++ and works on every system, while
/// coreml.h makes the Objective-C objects.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorferry/array.h"
#include "tensorferry/load.h"

namespace ferry {

/// Element (i, j, ...) is at `i * strides[0] + j * strides[1] + ...`. Core ML often pads the rows of its outputs.
struct MultiArrayLayout {
  /// f16, f32, f64 or i32.
  DType dtype = DType::kF32;
  Shape shape = {};
  /// The strides count elements, not bytes.
  std::vector<uint64_t> strides = {};

  /// Returns a row-major layout, with each row padded to a multiple of `row_alignment` bytes.
  static MultiArrayLayout row_major(DType dtype, Shape shape, uint64_t row_alignment = 1);

  /// Counts bytes from the first element to the end of the last. Throws std::invalid_argument if the layout is wrong.
  uint64_t nbytes() const;
  bool is_dense() const;
};

/// The layout and the memory from which an MLMultiArray can be made.
struct MultiArray {
  MultiArrayLayout layout;
  std::byte* data = nullptr;
  std::shared_ptr<void> owner = {};
  bool is_copy = false;
};

struct MultiArrayOptions {
  /// By default, the dtype is `multi_array_dtype(tensor.dtype())`.
  std::optional<DType> dtype = {};
  /// By default, the tensor is copied only if it must be. If `copy` is false, a tensor in a file is mapped as by
  /// `ferry::map`, and a tensor that needs a copy throws std::invalid_argument. Memory with padded rows is shared only
  /// if `copy` is false. The caller then promises that the last row is followed by its padding too.
  std::optional<bool> copy = {};
  /// Each row starts a multiple of this many bytes after the first row. The Neural Engine's own outputs use 64.
  uint64_t row_alignment = 1;
  ReadOptions read = {};
};

/// Returns the dtype in which an MLMultiArray holds `dtype`. f16, f32, f64 and i32 stay. Other floats become f32, and
/// other integers and bools become i32. Throws UnsupportedError for complex numbers.
DType multi_array_dtype(DType dtype);

/// Shares the tensor's memory if it has the wanted dtype, in rows that are dense or padded. Any other tensor is read or
/// converted into new memory, and an integer out of range throws Error. A scalar gets the shape [1]. An MLMultiArray is
/// always writable, so take care not to write to one that shares constant memory.
MultiArray to_multi_array(const Tensor& tensor, const MultiArrayOptions& options = {});

/// Writes the tensor to `bytes` in the given layout, casting it if need be, and leaves the padding alone. Throws
/// std::invalid_argument if the shapes differ, elements overlap, or `bytes` is too short.
void copy_to_multi_array(const Tensor& tensor, const MultiArrayLayout& layout, std::span<std::byte> bytes,
                         const ReadOptions& options = {});

/// Copies the elements from `bytes` to `out` in row-major order, with no cast. `out` must have exactly their size.
void copy_from_multi_array(const MultiArrayLayout& layout, std::span<const std::byte> bytes, std::span<std::byte> out);

/// Returns a tensor that reads `bytes` in place, borrowed as by `memory_source`. Throws std::invalid_argument if
/// `bytes` is too short.
Tensor from_multi_array(std::string name, const MultiArrayLayout& layout, std::span<const std::byte> bytes,
                        std::shared_ptr<const void> owner = {});

}  // namespace ferry
