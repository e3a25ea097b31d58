#include "devices/cuda/context.h"

#include "base/fail.h"

namespace ferry::cuda {

Context::Context(int index) : driver_(Driver::get()), index_(index) {
  int count = 0;
  check(driver_.device_count(&count), driver_.device_count.name());
  if (index < 0 || index >= count) {
    fail<DeviceError>("no CUDA device {}: the driver finds {}; see CUDA_VISIBLE_DEVICES", index,
                      count_of(static_cast<uint64_t>(count), "GPU"));
  }
  check(driver_.device_at(&device_, index), driver_.device_at.name());
  check(driver_.retain_context(&handle_, device_), driver_.retain_context.name());
}

Context::~Context() {
  if (!Driver::was_forked()) driver_.release_context(device_);
}

void Context::pop() const noexcept {
  CUctx_st* popped = nullptr;
  driver_.pop_context(&popped);
}

void Context::check(int result, const char* function) const {
  if (result == kOutOfMemory) fail<DeviceMemoryError>("out of memory on {}, in {}", device().name(), function);
  if (result != kSuccess) fail<DeviceError>("{}: {} failed: {}", device().name(), function, driver_.describe(result));
}

Memory Context::allocate(uint64_t size) const {
  if (size == 0) return nullptr;
  Address address = 0;
  const int result = attempt(driver_.allocate, &address, size);
  size_t free = 0;
  size_t total = 0;
  if (result == kOutOfMemory && attempt(driver_.memory_info, &free, &total) == kSuccess) {
    fail<DeviceMemoryError>(
        "out of memory on {}: {} more are needed, and {} of its {} are free; ask for less, or a narrower dtype",
        device().name(), format_size(size), format_size(free), format_size(total));
  }
  check(result, driver_.allocate.name());
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver gives addresses as integers.
  return {reinterpret_cast<std::byte*>(address), [self = shared_from_this()](std::byte* memory) {
            self->call_quietly(self->driver_.wait_for_context);
            self->call_quietly(self->driver_.free, address_of(memory));
          }};
}

Memory Context::allocate_pinned(uint64_t size) const {
  void* address = nullptr;
  const int result = attempt(driver_.allocate_pinned, &address, size, 0);
  if (result == kOutOfMemory)
    fail<DeviceMemoryError>("out of memory on the host: {} could not be pinned for {}", format_size(size),
                            device().name());
  check(result, driver_.allocate_pinned.name());
  return {static_cast<std::byte*>(address), [self = shared_from_this()](std::byte* memory) {
            self->call_quietly(self->driver_.wait_for_context);
            self->call_quietly(self->driver_.free_pinned, memory);
          }};
}

std::shared_ptr<CUstream_st> Context::create_stream() const {
  CudaStream stream = nullptr;
  call(driver_.create_stream, &stream, kNonBlockingStream);
  return own(stream, driver_.destroy_stream);
}

Event Context::create_event() const {
  CUevent_st* event = nullptr;
  call(driver_.create_event, &event, kEventWithoutTiming);
  return own(event, driver_.destroy_event);
}

}  // namespace ferry::cuda
