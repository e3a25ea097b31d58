// The library's backends, and one that is made of the caller's callbacks.
#include "backend.h"

#include <algorithm>

#include "callbacks.h"

namespace ferry::c {
namespace {

// One allocation of a custom backend. It shares the backend's loan, so that `release` comes after `deallocate`.
struct CustomBuffer {
  ferry_backend_callbacks callbacks;
  std::shared_ptr<void> loan;
  void* buffer = nullptr;
  bool is_allocated = false;
};

void deallocate_buffer(CustomBuffer* owned) {
  const std::unique_ptr<CustomBuffer> custom(owned);
  if (!custom->is_allocated || custom->callbacks.deallocate == nullptr) return;
  guarded(nullptr, [&] { custom->callbacks.deallocate(custom->callbacks.user_data, custom->buffer); });
}

class CallbackBackend final : public Backend {
 public:
  CallbackBackend(const ferry_backend_callbacks& callbacks, std::shared_ptr<void> loan)
      : callbacks_(callbacks), loan_(std::move(loan)) {
    if (callbacks.device != nullptr) device_ = Device::parse(callbacks.device);
  }

  uint64_t alignment() const override {
    return callbacks_.alignment != 0 ? callbacks_.alignment : Backend::alignment();
  }
  uint64_t mapping_alignment() const override { return callbacks_.mapping_alignment; }

  Allocation allocate(uint64_t size) override {
    const std::shared_ptr<CustomBuffer> custom(new CustomBuffer{callbacks_, loan_}, deallocate_buffer);
    void* address = nullptr;
    call_back("allocate", [&] { return callbacks_.allocate(callbacks_.user_data, size, &address, &custom->buffer); });
    custom->is_allocated = true;
    if (custom->buffer == nullptr) custom->buffer = address;
    if (device_ && address == nullptr && size != 0)
      throw CallbackStop{FERRY_ERROR_CALLBACK, 0, "the callback `allocate` returned 0, but gave no address"};
    return {.address = address,
            .owner = custom,
            .is_host_memory = device_ && device_->is_cpu(),
            .device = device_.value_or(Device())};
  }

  void upload(const Allocation& allocation, uint64_t offset, std::span<const std::byte> bytes) override {
    if (bytes.empty()) return;
    void* buffer = static_cast<const CustomBuffer*>(allocation.owner.get())->buffer;
    call_back("upload",
              [&] { return callbacks_.upload(callbacks_.user_data, buffer, offset, bytes.data(), bytes.size()); });
  }

 private:
  ferry_backend_callbacks callbacks_;
  std::shared_ptr<void> loan_;
  // It is empty if the memory is filled by `upload`.
  std::optional<Device> device_;
};

template <class Make>
ferry_status make_backend(ferry_backend** backend, ferry_error** error, const Make& make) {
  return guarded(error, [&] {
    ferry_backend*& made = output(backend, "backend");
    made = new ferry_backend{{}, make()};
  });
}

}  // namespace

void describe_custom_buffer(const WeightBuffer& buffer, ferry_buffer_info& info) {
  if (dynamic_cast<const CallbackBackend*>(buffer.backend) == nullptr) return;
  const auto* custom = static_cast<const CustomBuffer*>(buffer.allocation.owner.get());
  info.buffer = custom->buffer;
  info.user_data = custom->callbacks.user_data;
  if (custom->callbacks.device == nullptr) info.device = "";
}

}  // namespace ferry::c

using namespace ferry::c;

ferry_status ferry_backend_host(ferry_backend** backend, ferry_error** error) {
  // The host's backend is static, so the pointer has no owner.
  return make_backend(backend, error,
                      [] { return std::shared_ptr<ferry::Backend>(std::shared_ptr<void>(), &ferry::host_backend()); });
}

ferry_status ferry_backend_mapped(uint64_t alignment, ferry_backend** backend, ferry_error** error) {
  return make_backend(backend, error, [&] { return ferry::mapped_backend(std::max<uint64_t>(alignment, 1)); });
}

ferry_status ferry_backend_cuda(int32_t device_index, ferry_backend** backend, ferry_error** error) {
  return make_backend(backend, error, [&] { return ferry::cuda_backend(device_index); });
}

ferry_status ferry_backend_custom(const ferry_backend_callbacks* callbacks, ferry_backend** backend,
                                  ferry_error** error) {
  Loan loan = loan_of(callbacks);
  return make_backend(backend, error, [&] {
    const ferry_backend_callbacks given = struct_from(not_null(callbacks, "callbacks"), "callbacks");
    not_null(given.allocate, "callbacks->allocate");
    if (given.device == nullptr) not_null(given.upload, "callbacks->upload");
    return std::make_shared<CallbackBackend>(given, loan.share());
  });
}

void ferry_backend_free(ferry_backend* backend) { free_handle(backend); }
