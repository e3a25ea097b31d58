#include "tensorferry/array.h"

#include <algorithm>

#include "base/fail.h"
#include "devices/cuda/download.h"
#include "devices/cuda/transfer.h"
#include "load/gpu_state.h"
#include "load/memory.h"
#include "tensor/geometry.h"
#include "tensorferry/load.h"

namespace ferry {
namespace {

uint64_t array_nbytes(DType dtype, const Shape& shape) {
  const std::optional<uint64_t> nbytes = checked_nbytes(shape, dtype);
  if (!nbytes) fail<std::invalid_argument>("{} is not a possible shape for {}", format_shape(shape), dtype_name(dtype));
  return *nbytes;
}

}  // namespace

Array Array::allocate(DType dtype, Shape shape, Device device) {
  const uint64_t sizes[] = {array_nbytes(dtype, shape)};
  const std::shared_ptr<std::byte> block = allocate_on(device, sizes)[0];
  return {dtype, std::move(shape), block.get(), block, device};
}

Array::Array(DType dtype, Shape shape, std::byte* data, std::shared_ptr<void> owner, Device device)
    : dtype_(dtype), shape_(std::move(shape)), device_(device), data_(data), owner_(std::move(owner)) {
  array_nbytes(dtype_, shape_);
}

uint64_t Array::size() const { return element_count(shape_); }

std::span<std::byte> Array::bytes() const {
  if (!device_.is_cpu()) fail<DeviceError>("the array is on {}; copy it to the CPU first, with `to`", device_.name());
  return {data_, nbytes()};
}

Array Array::as_bytes() const { return Array(DType::kU8, {nbytes()}, data_, owner_, device_).with(gpu_state_); }

Array Array::clone() const {
  Array copy = allocate(dtype_, shape_, device_);
  if (device_.is_cpu()) {
    std::ranges::copy(bytes(), copy.data_);
  } else if (size() != 0) {
    // The copy runs on the legacy default stream, so it also waits for any work that the caller has queued there.
    cuda::Transfer transfer(cuda::Gpu::get(device_.index), CudaStream());
    make_ready_for(transfer.stream());
    transfer.queue(&cuda::Driver::copy_on_device, cuda::address_of(copy.data_), cuda::address_of(data_), nbytes());
    transfer.wait();
  }
  return copy;
}

Array Array::to(Device device) const {
  return device == device_ ? *this : read(as_tensor("array"), {}, {.device = device});
}

Tensor Array::as_tensor(std::string name) const {
  if (device_.is_cpu()) return Tensor::from_bytes(std::move(name), dtype_, shape_, bytes(), owner_);
  return {std::move(name), cuda::device_data(cuda::Gpu::get(device_.index)->context(), shape_, dtype_, data_, {},
                                             owner_, gpu_state_ ? gpu_state_->ready : nullptr)};
}

void Array::make_ready_for(CudaStream stream) const {
  if (!gpu_state_ || !gpu_state_->ready) return;
  const cuda::Context& context = *gpu_state_->context;
  context.call(context.driver().order_after, stream, gpu_state_->ready.get(), 0);
}

Decoder Array::decoder() const { return gpu_state_ ? gpu_state_->decoder : Decoder::kCpu; }

std::string_view Array::fallback_reason() const {
  return gpu_state_ ? gpu_state_->fallback_reason : std::string_view();
}

Array Array::with(std::shared_ptr<const GpuState> state) const {
  Array array = *this;
  array.gpu_state_ = std::move(state);
  return array;
}

}  // namespace ferry
