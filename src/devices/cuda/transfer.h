#pragma once

#include <optional>
#include <span>

#include "devices/cuda/gpu.h"
#include "devices/cuda/threads.h"

namespace ferry::cuda {

// The GPU's work for one call, all on one stream: the caller's, or else one of its own. If it ends unfinished, it waits
// for what was queued, so that nothing writes to memory after a failure.
class Transfer {
 public:
  Transfer(std::shared_ptr<Gpu> gpu, std::optional<CudaStream> stream);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

  Gpu& gpu() const { return *gpu_; }
  const Context& context() const { return *gpu_->context(); }
  CudaStream stream() const { return stream_; }
  // How many threads may queue work, if `wanted` are asked for; 0 asks for all.
  unsigned worker_limit(unsigned wanted) const;

  // Calls a function of the driver's that takes a stream last. Thread-safe, as are the launches.
  template <class... Args, class... Given>
  void queue(const Function<Args...> Driver::*function, Given... args) const {
    context().call(context().driver().*function, args..., stream_);
  }
  void launch(DecodeJob job) const;
  // `largest` is the most pixels in one patch.
  void launch(PixelJob job, uint64_t patches, uint64_t largest) const;

  // These wait for the stream.
  void download(const void* on_device, std::span<std::byte> out) const;
  void download(const RowCopy& rows) const;
  void wait() const;

  // On the caller's stream, returns an event that follows the work. Otherwise it waits, and returns null.
  Event finish();

 private:
  void end_download() const;
  void launch(CUfunc_st* kernel, uint64_t groups_x, uint64_t groups_y, void* job) const;

  std::shared_ptr<Gpu> gpu_;
  std::shared_ptr<CUstream_st> own_stream_;
  CudaStream stream_;
  bool finished_ = false;
};

// Zeros on the device, for kernels to count overflows in.
class Counters {
 public:
  Counters(const Transfer& transfer, size_t count);

  Counter* at(size_t index) const { return reinterpret_cast<Counter*>(workspace_.memory.get()) + index; }
  // Waits for the stream, and ends their use.
  std::vector<Counter> collect();

 private:
  const Transfer& transfer_;
  size_t count_;
  Workspace workspace_;
};

}  // namespace ferry::cuda
