// Copies or shares a tensor in the strided layout of Core ML's MLMultiArray.
#include "tensorferry/multi_array.h"

#include "base/fail.h"
#include "devices/coreml/marshal.h"
#include "engine/losses.h"
#include "load/memory.h"

namespace ferry {
namespace {

class ScatterOutlet final : public Outlet {
 public:
  ScatterOutlet(const MultiArrayLayout& layout, std::byte* out) : layout_(layout), out_(out) {}

  void send(size_t /*tensor*/, uint64_t offset, std::span<const std::byte> bytes) override {
    coreml::scatter(bytes, offset, layout_, out_);
  }

 private:
  const MultiArrayLayout& layout_;
  std::byte* out_;
};

// Whether two elements may share an address: some stride is less than the span of the axes with smaller strides.
bool overlaps(const MultiArrayLayout& layout) {
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    uint64_t span = 1;
    for (size_t other = 0; other < layout.shape.size(); ++other) {
      if (layout.shape[other] == 0) return false;
      const bool inner = std::pair(layout.strides[other], other) < std::pair(layout.strides[axis], axis);
      if (inner) span += (layout.shape[other] - 1) * layout.strides[other];
    }
    if (layout.shape[axis] > 1 && layout.strides[axis] < span) return true;
  }
  return false;
}

// Returns the layout of `memory` if its rows are dense, aligned and in order, as Core ML's own are.
std::optional<MultiArrayLayout> layout_to_share(const InMemory& memory, const Tensor& tensor,
                                                const MultiArrayLayout& wanted, uint64_t row_alignment) {
  const uint64_t width = Encoding(wanted.dtype).block_bytes();
  if (tensor.encoding() != wanted.dtype || reinterpret_cast<uintptr_t>(memory.first) % width != 0) return std::nullopt;
  MultiArrayLayout layout{wanted.dtype, wanted.shape, wanted.strides};
  const size_t last = layout.shape.size() - 1;
  for (uint64_t axis = last + 1, least = width; axis-- > 0;) {
    const bool moves = layout.shape[axis] > 1;
    const auto stride = moves && !memory.strides.empty() ? memory.strides[axis] : static_cast<int64_t>(least);
    const auto bytes = static_cast<uint64_t>(stride);
    const bool aligned = bytes % width == 0 && ((!moves && axis + 1 != last) || bytes % row_alignment == 0);
    if (axis == last ? bytes != width : stride < static_cast<int64_t>(least) || !aligned) return std::nullopt;
    layout.strides[axis] = bytes / width;
    least = bytes * layout.shape[axis];
  }
  return layout;
}

std::optional<MultiArray> shared_multi_array(const Tensor& tensor, const MultiArrayLayout& wanted,
                                             const MultiArrayOptions& options) {
  const std::optional<InMemory> memory = tensor.data()->in_memory();
  std::optional<MultiArrayLayout> layout =
      memory ? layout_to_share(*memory, tensor, wanted, options.row_alignment) : std::nullopt;
  // Core ML expects padding after the last row too, and the strides do not show whether that memory exists. So padded
  // rows are shared only if the caller asked for no copy.
  if (!layout || (!layout->is_dense() && options.copy != false)) return std::nullopt;
  return MultiArray{std::move(*layout), const_cast<std::byte*>(memory->first),
                    std::const_pointer_cast<TensorData>(tensor.data())};
}

}  // namespace

MultiArray to_multi_array(const Tensor& tensor, const MultiArrayOptions& options) {
  const DType dtype = options.dtype ? *options.dtype : multi_array_dtype(tensor.dtype());
  multi_array_code(dtype);
  MultiArrayLayout layout =
      MultiArrayLayout::row_major(dtype, tensor.shape().empty() ? Shape{1} : tensor.shape(), options.row_alignment);
  if (options.copy != true && tensor.size() != 0) {
    const std::optional<Array> mapped =
        options.copy == false && !tensor.data()->in_memory() ? map(tensor) : std::nullopt;
    if (auto shared = shared_multi_array(mapped ? mapped->as_tensor(tensor.name()) : tensor, layout, options))
      return std::move(*shared);
    if (options.copy == false) {
      fail<std::invalid_argument>(
          "tensor {} needs a copy, as it is not aligned rows of {} in memory or an uncompressed file",
          quote(tensor.name()), dtype_name(dtype));
    }
  }
  // Core ML takes an array's size to be its first stride times its first dimension, so the last row is padded too.
  const Array memory = Array::allocate(dtype, {std::max<uint64_t>(layout.shape[0], 1), layout.strides[0]});
  if (!layout.is_dense()) std::ranges::fill(memory.bytes(), std::byte{0});
  copy_to_multi_array(tensor, layout, memory.bytes(), options.read);
  return {std::move(layout), memory.data(), memory.owner(), true};
}

void copy_to_multi_array(const Tensor& tensor, const MultiArrayLayout& layout, std::span<std::byte> bytes,
                         const ReadOptions& options) {
  coreml::check_size(layout, bytes.size());
  if (tensor.shape() != layout.shape && !(tensor.shape().empty() && layout.shape == Shape{1})) {
    fail<std::invalid_argument>("tensor {} has shape {}, and the array {}", quote(tensor.name()),
                                format_shape(tensor.shape()), format_shape(layout.shape));
  }
  if (overlaps(layout)) throw std::invalid_argument("the array's strides put several elements in one place");
  if (!options.device.is_cpu()) throw std::invalid_argument("an MLMultiArray is in the CPU's memory");
  if (tensor.encoding() == layout.dtype) {
    if (const std::optional<InMemory> memory = tensor.data()->in_memory(); memory && memory->strides.empty())
      return coreml::scatter({memory->first, tensor.nbytes()}, 0, layout, bytes.data());
  }
  check_conversion(tensor, layout.dtype);
  FillOptions places;
  if (layout.is_dense()) {
    places.memory = [&](size_t /*index*/) { return bytes.data(); };
  } else {
    places.outlet = [&] { return std::make_unique<ScatterOutlet>(layout, bytes.data()); };
  }
  const Layout plan = memory_layout({{tensor, layout.dtype}});
  warn_of_lost_values(plan, fill_memory(plan, std::move(places), options), options.on_warning);
}

}  // namespace ferry
