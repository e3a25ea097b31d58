/// Tensors in memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>

#include "tensorferry/tensor.h"

namespace ferry {

/// Writable, row-major elements of a plain dtype. Copies of an Array share the memory, which lives until the last of
/// them is gone. It needs no file to stay open.
class Array {
 public:
  /// Uninitialized, and aligned to 64 bytes.
  static Array allocate(DType dtype, Shape shape);

  /// Memory at `data`, which `owner` keeps alive.
  Array(DType dtype, Shape shape, std::byte* data, std::shared_ptr<void> owner);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// The number of elements.
  uint64_t size() const;
  uint64_t nbytes() const { return Encoding(dtype_).nbytes(size()); }
  std::span<std::byte> bytes() const { return {data_, nbytes()}; }
  const std::shared_ptr<void>& owner() const { return owner_; }

  /// Throws std::invalid_argument unless T is the dtype's own C++ type.
  template <class T>
  std::span<T> values() const {
    if (dtype_of<T>() != dtype_) throw std::invalid_argument("the array holds " + std::string(dtype_name(dtype_)));
    return {reinterpret_cast<T*>(data_), size()};
  }

  /// The same elements in memory of their own.
  Array clone() const;
  /// A tensor that reads this memory, to put in an Archive.
  Tensor as_tensor(std::string name) const;

 private:
  DType dtype_;
  Shape shape_;
  std::byte* data_;
  std::shared_ptr<void> owner_;
};

}  // namespace ferry
