#include "tensorferry/array.h"

#include <algorithm>

#include "base/fail.h"
#include "base/pages.h"
#include "tensor/geometry.h"

namespace ferry {
namespace {

uint64_t possible_nbytes(DType dtype, const Shape& shape) {
  const std::optional<uint64_t> nbytes = checked_nbytes(shape, dtype);
  if (!nbytes) fail<std::invalid_argument>("{} is not a possible shape for {}", format_shape(shape), dtype_name(dtype));
  return *nbytes;
}

}  // namespace

Array Array::allocate(DType dtype, Shape shape) {
  const uint64_t sizes[] = {possible_nbytes(dtype, shape)};
  const std::shared_ptr<std::byte> block = allocate_blocks(sizes)[0];
  return {dtype, std::move(shape), block.get(), block};
}

Array::Array(DType dtype, Shape shape, std::byte* data, std::shared_ptr<void> owner)
    : dtype_(dtype), shape_(std::move(shape)), data_(data), owner_(std::move(owner)) {
  possible_nbytes(dtype_, shape_);
}

uint64_t Array::size() const { return element_count(shape_); }

Array Array::clone() const {
  Array copy = allocate(dtype_, shape_);
  std::ranges::copy(bytes(), copy.data_);
  return copy;
}

Tensor Array::as_tensor(std::string name) const {
  return Tensor::from_bytes(std::move(name), dtype_, shape_, bytes(), owner_);
}

}  // namespace ferry
