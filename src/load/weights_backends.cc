// The backends that come with the library.
#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/pages.h"
#include "devices/cuda/pinned_uploader.h"
#include "tensorferry/weights.h"

namespace ferry {
namespace {

class HostBackend final : public Backend {
 public:
  explicit HostBackend(uint64_t mapping_alignment) : mapping_alignment_(mapping_alignment) {}

  uint64_t alignment() const override { return std::max(kOfBlocks, mapping_alignment_); }
  uint64_t mapping_alignment() const override { return mapping_alignment_; }

  Allocation allocate(uint64_t size) override {
    const uint64_t padded = saturating_add(size, alignment() - kOfBlocks);
    const std::shared_ptr<std::byte> block = allocate_blocks({&padded, 1})[0];
    return {block.get() + padding_for(reinterpret_cast<uintptr_t>(block.get()), alignment()), block, true};
  }

  void upload(const Allocation& allocation, uint64_t offset, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, static_cast<std::byte*>(allocation.address) + offset);
  }

 private:
  static constexpr uint64_t kOfBlocks = 64;  // The alignment that `allocate_blocks` gives.

  uint64_t mapping_alignment_;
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
  static HostBackend backend(0);
  return backend;
}

std::unique_ptr<Backend> mapped_backend(uint64_t alignment) {
  if (!std::has_single_bit(alignment)) fail<std::invalid_argument>("the alignment {} is not a power of two", alignment);
  return std::make_unique<HostBackend>(alignment);
}

std::unique_ptr<Backend> cuda_backend(int device) { return std::make_unique<CudaBackend>(Device::cuda(device)); }

}  // namespace ferry
