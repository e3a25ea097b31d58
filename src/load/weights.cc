#include "tensorferry/weights.h"

#include <algorithm>
#include <mutex>

#include "base/pages.h"
#include "devices/cuda/pinned_uploader.h"
#include "engine/losses.h"
#include "load/memory.h"
#include "tensor/pass.h"

namespace ferry {
namespace {

class UploadSink final : public Sink {
 public:
  UploadSink(Backend& backend, Allocation allocation) : backend_(backend), allocation_(std::move(allocation)) {}

  void write(uint64_t offset, std::span<const std::byte> bytes) override {
    const std::lock_guard lock(mutex_);
    backend_.upload(allocation_, offset, bytes);
  }
  void commit() override {}

 private:
  Backend& backend_;
  Allocation allocation_;
  std::mutex mutex_;
};

class HostBackend final : public Backend {
 public:
  Allocation allocate(uint64_t size) override {
    const std::shared_ptr<std::byte> block = allocate_blocks({&size, 1})[0];
    return {block.get(), block, true};
  }

  void upload(const Allocation& allocation, uint64_t offset, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, static_cast<std::byte*>(allocation.address) + offset);
  }
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(Device device) : device_(device) { check_device(device); }

  uint64_t alignment() const override { return 256; }

  Allocation allocate(uint64_t size) override {
    const Array block = Array::allocate(DType::kU8, {size}, device_);
    return {.address = block.data(), .owner = block.owner(), .device = device_};
  }

  void upload(const Allocation& allocation, uint64_t offset, std::span<const std::byte> bytes) override {
    cuda::Transfer transfer(cuda::Gpu::get(device_.index), std::nullopt);
    cuda::PinnedUploader uploader(transfer);
    uploader.send(bytes, static_cast<std::byte*>(allocation.address) + offset);
    uploader.close();
    transfer.finish();
  }

 private:
  Device device_;
};

}  // namespace

Backend& host_backend() {
  static HostBackend backend;
  return backend;
}

std::unique_ptr<Backend> cuda_backend(int device) { return std::make_unique<CudaBackend>(Device::cuda(device)); }

Weight WeightLoader::require(std::string_view name, const WeightRequest& request) {
  const Tensor& stored = archive_.at(name);
  const Tensor tensor = request.shape ? stored.reshape(*request.shape) : stored;
  const Encoding encoding = request.as.value_or(stored.data()->encoding());
  check_conversion(tensor, encoding);
  const auto [slot, added] = slot_of_.try_emplace({tensor.name(), &encoding.spec()}, slots_.size());
  if (added) slots_.emplace_back(tensor, encoding);
  return {tensor.name(), tensor.shape(),
          encoding,      encoding.nbytes(tensor.size()),
          slot->second,  encoding == tensor.encoding() ? tensor.scale() : 1};
}

std::optional<Weight> WeightLoader::optional(std::string_view name, const WeightRequest& request) {
  return archive_.tensors.find(name) == nullptr ? std::nullopt : std::optional(require(name, request));
}

Weights WeightLoader::load(Backend& backend, const ReadOptions& options) const {
  if (backend.alignment() == 0) throw std::invalid_argument("the backend's alignment is 0");
  std::vector<OutputTensor> tensors;
  for (const auto& [tensor, encoding] : slots_) tensors.push_back({tensor, encoding});
  const Layout layout = memory_layout(std::move(tensors), backend.alignment());
  std::vector<uint64_t> offsets;
  for (const Placed& placed : layout.place()) offsets.push_back(placed.offset);

  const uint64_t size = layout.size();
  const Allocation allocation = backend.allocate(size);
  const bool on_gpu = !allocation.device.is_cpu();
  if (!options.device.is_cpu() && options.device != allocation.device)
    throw std::invalid_argument("the backend decides the device; give load a cuda_backend()");
  if (on_gpu && (cuda::address_of(allocation.address) | backend.alignment()) % 16 != 0)
    throw std::invalid_argument("on a GPU, the backend's address and alignment must be multiples of 16");

  if (on_gpu || allocation.is_host_memory) {
    std::vector<std::byte*> addresses;
    addresses.reserve(offsets.size());
    for (const uint64_t offset : offsets) addresses.push_back(static_cast<std::byte*>(allocation.address) + offset);
    ReadOptions there = options;
    there.device = allocation.device;
    fill_addresses(layout.tensors, std::move(addresses), there);
  } else {
    UploadSink sink(backend, allocation);
    warn_of_lost_values(layout, fill_memory(layout, {}, options, &sink), options.on_warning);
  }
  return {allocation, size, std::move(offsets)};
}

}  // namespace ferry
