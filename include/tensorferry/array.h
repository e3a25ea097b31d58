/// Tensors in memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tensorferry/device.h"
#include "tensorferry/tensor.h"

namespace ferry {

/// Writable, row-major elements of a plain dtype, on the CPU or a GPU. Copies of an Array share the memory, which lives
/// until the last copy is gone. An Array needs no file to stay open.
class Array {
 public:
  /// Allocates uninitialized memory, aligned to 64 bytes.
  static Array allocate(DType dtype, Shape shape, Device device = {});

  /// Wraps the memory at `data`, which `owner` keeps alive.
  Array(DType dtype, Shape shape, std::byte* data, std::shared_ptr<void> owner, Device device = {});

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  Device device() const { return device_; }
  /// The number of elements.
  uint64_t size() const;
  uint64_t nbytes() const { return Encoding(dtype_).nbytes(size()); }
  /// The address of the first element, on the array's device.
  std::byte* data() const { return data_; }
  const std::shared_ptr<void>& owner() const { return owner_; }

  /// Throws DeviceError unless the array is on the CPU.
  std::span<std::byte> bytes() const;
  /// Throws as `bytes` does, and throws std::invalid_argument unless T is the dtype's own C++ type.
  template <class T>
  std::span<T> values() const {
    if (dtype_of<T>() != dtype_) throw std::invalid_argument("the array holds " + std::string(dtype_name(dtype_)));
    return {reinterpret_cast<T*>(bytes().data()), size()};
  }

  /// Returns a view of the same memory as a one-dimensional array of u8.
  Array as_bytes() const;
  /// Copies the elements to new memory on the same device.
  Array clone() const;
  /// Returns this array if it is already on `device`, and otherwise a copy there.
  Array to(Device device) const;
  /// Returns a tensor that reads this memory, to put in an Archive.
  Tensor as_tensor(std::string name) const;

  /// The GPU may still be filling an array that was read on a stream. This call makes later work on `stream` wait for
  /// the array, and does not block. The library's own calls need no such step.
  void make_ready_for(CudaStream stream) const;

  Decoder decoder() const;
  /// Why a raster or a quantized tensor that was read to a GPU was decoded on the CPU. Otherwise empty.
  std::string_view fallback_reason() const;

  /// For the library's own use.
  struct GpuState;
  Array with(std::shared_ptr<const GpuState> state) const;

 private:
  DType dtype_;
  Shape shape_;
  Device device_;
  std::byte* data_;
  std::shared_ptr<void> owner_;
  std::shared_ptr<const GpuState> gpu_state_;
};

}  // namespace ferry
