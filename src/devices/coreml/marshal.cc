// Describes an MLMultiArray's memory layout, and reads such an array as a tensor. load/multi_array.cc does the reverse,
// and writes a tensor into that layout.
#include "devices/coreml/marshal.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "encodings/spec.h"
#include "kernels/reorder.h"
#include "tensor/strided.h"

namespace ferry {
namespace {

constexpr std::pair<DType, int64_t> kTypeCodes[] = {
    {DType::kF16, 0x10010}, {DType::kF32, 0x10020}, {DType::kF64, 0x10040}, {DType::kI32, 0x20020}};

std::vector<int64_t> byte_strides(const MultiArrayLayout& layout) {
  std::vector<int64_t> strides(layout.strides.size());
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (layout.shape[axis] > 1)
      strides[axis] = static_cast<int64_t>(Encoding(layout.dtype).nbytes(layout.strides[axis]));
  }
  return strides;
}

// A tensor over borrowed bytes. Each read borrows them again, because Core ML may move them between reads.
class LentData final : public TensorData {
 public:
  LentData(const MultiArrayLayout& layout, LendBytes lend)
      : TensorData(layout.shape, layout.dtype), lend_(std::move(lend)) {}

  std::unique_ptr<TensorReader> open(const ReadContext& /*context*/) const override {
    return std::make_unique<Reader>(*this);
  }
  bool random_access() const override { return true; }

 private:
  class Reader final : public TensorReader {
   public:
    explicit Reader(const LentData& data) : data_(data) {}

    void read(const Box& box, std::span<std::byte> out) override {
      if (out.empty()) return;
      const std::lock_guard lock(data_.mutex_);
      data_.lend_([&](const MultiArrayLayout& layout, std::span<const std::byte> bytes) {
        if (layout.shape != data_.shape() || layout.dtype != data_.encoding())
          throw std::invalid_argument("the array that was lent has another shape or dtype than at first");
        from_multi_array("array", layout, bytes).data()->open({})->read(box, out);
      });
    }

   private:
    const LentData& data_;
  };

  LendBytes lend_;
  mutable std::mutex mutex_;
};

}  // namespace

DType multi_array_dtype(DType dtype) {
  if (is_complex(dtype)) fail<UnsupportedError>("MLMultiArray has no type for {}", dtype_name(dtype));
  if (dtype == DType::kF16 || dtype == DType::kF64) return dtype;
  return is_floating(dtype) ? DType::kF32 : DType::kI32;
}

int64_t multi_array_code(DType dtype) {
  for (const auto& [known, code] : kTypeCodes) {
    if (known == dtype) return code;
  }
  fail<UnsupportedError>("an MLMultiArray is of f16, f32, f64 or i32, not {}", dtype_name(dtype));
}

DType dtype_of_multi_array_code(int64_t code) {
  for (const auto& [dtype, known] : kTypeCodes) {
    if (known == code) return dtype;
  }
  fail<UnsupportedError>("the MLMultiArray has the type {:#x}, which is not Float16, Float32, Double or Int32", code);
}

MultiArrayLayout MultiArrayLayout::row_major(DType dtype, Shape shape, uint64_t row_alignment) {
  const uint64_t width = Encoding(dtype).block_bytes();
  if (row_alignment == 0 || (row_alignment % width != 0 && width % row_alignment != 0))
    fail<std::invalid_argument>("rows of {} cannot be aligned to {} bytes", dtype_name(dtype), row_alignment);
  std::vector<uint64_t> strides(shape.size());
  for (uint64_t axis = shape.size(), stride = 1; axis-- > 0;) {
    strides[axis] = stride;
    stride = saturating_mul(stride, std::max<uint64_t>(shape[axis], 1));
    if (axis + 1 == shape.size()) stride = round_up(stride, ceil_div(row_alignment, width));
  }
  return {dtype, std::move(shape), std::move(strides)};
}

uint64_t MultiArrayLayout::nbytes() const {
  constexpr uint64_t kMostElements = uint64_t{1} << 58;
  multi_array_code(dtype);
  const bool possible = strides.size() == shape.size() && checked_nbytes(shape, dtype);
  const uint64_t elements = possible ? elements_spanned(shape, strides) : kMostElements;
  if (elements >= kMostElements)
    fail<std::invalid_argument>("no array has the shape {} and the strides {}", format_shape(shape),
                                format_shape(strides));
  return Encoding(dtype).nbytes(elements);
}

bool MultiArrayLayout::is_dense() const { return coreml::dense_axes(*this) == shape.size(); }

void copy_from_multi_array(const MultiArrayLayout& layout, std::span<const std::byte> bytes, std::span<std::byte> out) {
  coreml::check_size(layout, bytes.size());
  const Encoding encoding = layout.dtype;
  if (const uint64_t needed = encoding.nbytes(element_count(layout.shape)); out.size() != needed)
    fail<std::invalid_argument>("the array's elements take {} bytes, not {}", needed, out.size());
  gather(bytes.data(), layout.shape, byte_strides(layout), encoding.block_bytes(), out.data());
}

Tensor from_multi_array(std::string name, const MultiArrayLayout& layout, std::span<const std::byte> bytes,
                        std::shared_ptr<const void> owner) {
  coreml::check_size(layout, bytes.size());
  return Tensor::from_strided(std::move(name), layout.dtype, layout.shape, bytes.data(), byte_strides(layout),
                              std::move(owner));
}

Tensor from_multi_array(std::string name, const MultiArrayLayout& layout, LendBytes lend) {
  layout.nbytes();
  return {std::move(name), std::make_shared<const LentData>(layout, std::move(lend))};
}

namespace coreml {

void check_size(const MultiArrayLayout& layout, uint64_t size) {
  if (size >= layout.nbytes()) return;
  fail<std::invalid_argument>("an array of shape {} and strides {} needs {} bytes, but has {}",
                              format_shape(layout.shape), format_shape(layout.strides), layout.nbytes(), size);
}

size_t dense_axes(const MultiArrayLayout& layout) {
  size_t count = 0;
  for (uint64_t axis = layout.shape.size(), dense = 1; axis-- > 0; dense *= layout.shape[axis], ++count) {
    if (layout.shape[axis] > 1 && layout.strides.at(axis) != dense) break;
  }
  return count;
}

void scatter(std::span<const std::byte> bytes, uint64_t offset, const MultiArrayLayout& layout, std::byte* out) {
  if (bytes.empty()) return;
  const uint64_t width = Encoding(layout.dtype).block_bytes();
  const size_t outer = layout.shape.size() - dense_axes(layout);
  uint64_t run = width;
  for (size_t axis = outer; axis < layout.shape.size(); ++axis) run *= layout.shape[axis];

  uint64_t index[kMaxRank];
  uint64_t place = 0;  // The offset in `out` of the current contiguous run, in elements.
  for (uint64_t axis = outer, rest = offset / run; axis-- > 0; rest /= layout.shape[axis]) {
    index[axis] = rest % layout.shape[axis];
    place += index[axis] * layout.strides[axis];
  }
  for (uint64_t skipped = offset % run; !bytes.empty(); skipped = 0) {
    const uint64_t size = std::min<uint64_t>(run - skipped, bytes.size());
    std::memcpy(out + place * width + skipped, bytes.data(), size);
    bytes = bytes.subspan(size);
    for (size_t axis = outer; axis-- > 0; index[axis] = 0) {
      place += layout.strides[axis];
      if (++index[axis] < layout.shape[axis]) break;
      place -= layout.shape[axis] * layout.strides[axis];
    }
  }
}

}  // namespace coreml
}  // namespace ferry
