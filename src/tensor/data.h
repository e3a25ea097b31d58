// What stands behind a Tensor. A new kind of storage, or a view of other tensors, implements these two classes.
#pragma once

#include <memory>
#include <span>

#include "base/workers.h"
#include "tensorferry/tensor.h"

namespace ferry {

// One pass over a tensor. It holds whatever state the pass needs, so that the tensor itself has none.
class TensorReader {
 public:
  virtual ~TensorReader() = default;

  // Copies the stored elements of `box`, which falls on block boundaries, to `out`: row-major and little-endian.
  // Thread-safe, unless the tensor is sequential.
  virtual void read(const Box& box, std::span<std::byte> out) = 0;
  // Checks the container's checksum, if any. Called after the whole tensor was read.
  virtual void verify() {}
};

class TensorData {
 public:
  TensorData(Shape shape, Encoding encoding) : shape_(std::move(shape)), encoding_(encoding) {}
  virtual ~TensorData() = default;

  const Shape& shape() const { return shape_; }
  Encoding encoding() const { return encoding_; }

  virtual std::unique_ptr<TensorReader> open(const Poll& poll) const = 0;

  // If so, pieces are read one at a time, and in row-major order.
  virtual bool sequential() const { return false; }
  // The same elements along one axis, if they are stored in row-major order; otherwise null.
  virtual std::shared_ptr<const TensorData> flattened() const = 0;
  // A piece of at most `max_values` elements of a box of shape `within` that is cheap to read, and to write row-major.
  virtual Shape piece_shape(const Shape& within, uint64_t max_values) const = 0;

 private:
  Shape shape_;
  Encoding encoding_;
};

// Stands for a tensor of a type that we do not know. Opening it throws UnsupportedError with `message`.
std::shared_ptr<const TensorData> unreadable_data(Shape shape, std::string message);

}  // namespace ferry
