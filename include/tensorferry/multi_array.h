/// Tensors to and from the layouts of Core ML's MLMultiArray. It is plain C++, for every system; coreml.h has the
/// bridge that makes the objects.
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
  /// In elements.
  std::vector<uint64_t> strides = {};

  /// Row-major, with each row padded to a multiple of `row_alignment` bytes.
  static MultiArrayLayout row_major(DType dtype, Shape shape, uint64_t row_alignment = 1);

  /// From the first element to the end of the last. Throws std::invalid_argument if there can be no such layout.
  uint64_t nbytes() const;
  bool is_dense() const;
};

/// All that an MLMultiArray is made of.
struct MultiArray {
  MultiArrayLayout layout;
  std::byte* data = nullptr;
  std::shared_ptr<void> owner = {};
  bool is_copy = false;
};

struct MultiArrayOptions {
  /// By default, `multi_array_dtype` of the tensor's.
  std::optional<DType> dtype = {};
  /// By default, only if it is needed. If false, a tensor in a file is mapped as by `ferry::map`, and one that needs a
  /// copy throws std::invalid_argument. Padded rows are shared only if it is false, by which the caller vouches that
  /// the last row has its padding too.
  std::optional<bool> copy = {};
  /// Each row starts a multiple of so many bytes after the first. The Neural Engine's own outputs have 64.
  uint64_t row_alignment = 1;
  ReadOptions read = {};
};

/// f16, f32, f64 and i32 stay. Other floats become f32, and other integers and bools i32. Throws UnsupportedError for
/// complex numbers.
DType multi_array_dtype(DType dtype);

/// Shares the tensor's memory if it has that dtype, in rows that are dense or padded. An MLMultiArray is always
/// writable, so do not write to one that shares constant memory. Anything else is read or converted into new memory; an
/// integer out of range throws Error. A scalar gets the shape [1].
MultiArray to_multi_array(const Tensor& tensor, const MultiArrayOptions& options = {});

/// Writes the tensor to memory of that layout, casting it if need be, and leaves the padding alone. Throws
/// std::invalid_argument if the shapes differ, elements overlap, or `bytes` is too short.
void copy_to_multi_array(const Tensor& tensor, const MultiArrayLayout& layout, std::span<std::byte> bytes,
                         const ReadOptions& options = {});

/// The other way, with no cast: `out` takes exactly the elements, in row-major order.
void copy_from_multi_array(const MultiArrayLayout& layout, std::span<const std::byte> bytes, std::span<std::byte> out);

/// A tensor that reads `bytes` where they are, borrowed as by `memory_source`. Throws std::invalid_argument if they are
/// too few.
Tensor from_multi_array(std::string name, const MultiArrayLayout& layout, std::span<const std::byte> bytes,
                        std::shared_ptr<const void> owner = {});

}  // namespace ferry
