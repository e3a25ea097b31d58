#include "devices/cuda/gpu.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace ferry::cuda {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<int, std::shared_ptr<Gpu>> gpus;
};

Registry& registry() {
  static auto* const instance = new Registry;  // Never freed, since threads may still use it at exit.
  return *instance;
}

// Adds `spare` to a pool, and frees the pool's oldest entries until it holds at most `most_bytes`.
template <class Spare>
void keep(Spare spare, std::vector<Spare>& spares, uint64_t most_bytes, std::mutex& mutex) {
  std::vector<Spare> dropped;  // Freeing waits for the GPU, so these are destroyed after the lock is released.
  const std::lock_guard lock(mutex);
  spares.push_back(std::move(spare));
  uint64_t kept = 0;
  for (const Spare& other : spares) kept += other.size;
  for (; kept > most_bytes; spares.erase(spares.begin())) {
    kept -= spares.front().size;
    dropped.push_back(std::move(spares.front()));
  }
}

Kernels load_kernels(const Context& context) {
  if (kernel_image() == nullptr) return {.failure = "tensorferry was built without nvcc, and has no kernels"};
  const Driver& driver = context.driver();
  CUmod_st* module = nullptr;
  const int result = context.attempt(driver.load_module, &module, kernel_image());
  if (result != kSuccess && result != kOutOfMemory)
    return {.failure = "the driver cannot load our kernels: " + driver.describe(result)};
  context.check(result, driver.load_module.name());
  Kernels kernels{.module = context.own(module, driver.unload_module)};
  context.call(driver.find_kernel, &kernels.decode_blocks, module, "ferry_decode_blocks");
  context.call(driver.find_kernel, &kernels.copy_pixels, module, "ferry_copy_pixels");
  return kernels;
}

}  // namespace

std::shared_ptr<Gpu> Gpu::get(int index) {
  // Exit handlers run in reverse order, so the driver is started first, to shut down only after `release_all` has run.
  Driver::get();
  [[maybe_unused]] static const int registered = std::atexit(release_all);
  const std::lock_guard lock(registry().mutex);
  auto& gpus = registry().gpus;
  if (!gpus.contains(index)) gpus.emplace(index, std::make_shared<Gpu>(index));
  return gpus.at(index);
}

void Gpu::release_all() {
  if (Driver::was_forked()) return;
  std::map<int, std::shared_ptr<Gpu>> released;
  const std::lock_guard lock(registry().mutex);
  released.swap(registry().gpus);
}

// Takes a staging buffer of at least `size` bytes from the pool, and prefers one that the GPU has finished with. If all
// such buffers are busy and there are fewer than kFew, it returns nothing, because allocating another is better than
// waiting for unrelated work on their streams.
std::optional<StagingBuffer> Gpu::take_spare(uint64_t size) {
  constexpr int kFew = 4;
  const std::lock_guard lock(mutex_);
  const auto fits = [&](const StagingBuffer& spare) { return spare.size >= size; };
  auto found = std::ranges::find_if(spares_, [&](const StagingBuffer& spare) {
    return fits(spare) && context_->attempt(context_->driver().query_event, spare.last_use.get()) != kNotReady;
  });
  if (found == spares_.end() && std::ranges::count_if(spares_, fits) >= kFew)
    found = std::ranges::find_if(spares_, fits);
  if (found == spares_.end()) return std::nullopt;
  StagingBuffer staging = std::move(*found);
  spares_.erase(found);
  return staging;
}

StagingBuffer Gpu::take_staging(uint64_t size) {
  if (std::optional<StagingBuffer> spare = take_spare(size)) {
    context_->call(context_->driver().wait_for_event, spare->last_use.get());
    return std::move(*spare);
  }
  size = std::bit_ceil(std::max(size, StagingBuffer::kUsualSize));
  return {.size = size, .host = context_->allocate_pinned(size), .last_use = context_->create_event()};
}

void Gpu::give_back(StagingBuffer staging) {
  constexpr uint64_t kMostKept = 128 << 20;
  keep(std::move(staging), spares_, kMostKept, mutex_);
}

Workspace Gpu::take_workspace(uint64_t size) {
  {
    const std::lock_guard lock(mutex_);
    const auto best = std::ranges::min_element(
        workspaces_, {}, [&](const Workspace& spare) { return std::pair(spare.size < size, spare.size); });
    if (best != workspaces_.end() && best->size >= size) {
      Workspace workspace = std::move(*best);
      workspaces_.erase(best);
      return workspace;
    }
  }
  // Rounding up lets the next request, which is usually about as large, reuse this allocation.
  size = round_up(size, std::max<uint64_t>(std::bit_ceil(size) / 8, 256));
  return {size, context_->allocate(size)};
}

void Gpu::give_back(Workspace workspace) {
  if (workspace.size <= Workspace::kMostKept) keep(std::move(workspace), workspaces_, Workspace::kMostKept, mutex_);
}

std::shared_ptr<NvTiff> Gpu::take_nvtiff() {
  const std::lock_guard lock(mutex_);
  return std::move(nvtiff_);
}

void Gpu::give_back(std::shared_ptr<NvTiff> nvtiff) {
  const std::lock_guard lock(mutex_);
  nvtiff_.swap(nvtiff);
}

const Kernels& Gpu::kernels(const WarningHandler& on_warning) {
  std::unique_lock lock(mutex_);
  if (kernels_) return *kernels_;
  kernels_ = load_kernels(*context_);
  lock.unlock();
  if (!kernels_->failure.empty() && kernel_image() != nullptr)
    warn(on_warning, "{}: {}; the CPU decodes instead", context_->device().name(), kernels_->failure);
  return *kernels_;
}

std::optional<std::string> Gpu::verdict(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = verdicts_.find(key);
  return found == verdicts_.end() ? std::nullopt : std::optional(found->second);
}

void Gpu::set_verdict(const std::string& key, std::string verdict) {
  const std::lock_guard lock(mutex_);
  verdicts_[key] = std::move(verdict);
}

}  // namespace ferry::cuda
