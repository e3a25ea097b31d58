#pragma once

#include <optional>
#include <span>

#include "devices/cuda/gpu.h"
#include "devices/cuda/threads.h"

namespace ferry::cuda {

// Queues the GPU work of one library call, such as a load, on one stream: the caller's stream, or else a new one. If
// `finish` is never called, the destructor waits for the queued work, so that nothing writes to memory after a failure.
class Transfer {
 public:
  Transfer(std::shared_ptr<Gpu> gpu, std::optional<CudaStream> stream);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

  Gpu& gpu() const { return *gpu_; }
  const Context& context() const { return *gpu_->context(); }
  CudaStream stream() const { return stream_; }
  // Returns how many threads may queue work if the caller wants `wanted`, where 0 means as many as possible.
  unsigned worker_limit(unsigned wanted) const;

  // Calls a driver function whose last parameter is a stream. This function and the launches are thread-safe.
  template <class... Args, class... Given>
  void queue(const Function<Args...> Driver::*function, Given... args) const {
    context().call(context().driver().*function, args..., stream_);
  }
  void launch(DecodeJob job) const;
  // `largest` is the number of pixels in the largest patch.
  void launch(PixelJob job, uint64_t patches, uint64_t largest) const;

  // These three functions wait for the stream.
  void download(const void* on_device, std::span<std::byte> out) const;
  void download(const RowCopy& rows) const;
  void wait() const;

  // If the stream is the caller's, returns an event that is recorded after the queued work. If this Transfer created
  // the stream, waits for the work and returns null.
  Event finish();

 private:
  void end_download() const;
  void launch(CUfunc_st* kernel, uint64_t blocks_x, uint64_t blocks_y, void* job) const;

  std::shared_ptr<Gpu> gpu_;
  std::shared_ptr<CUstream_st> own_stream_;
  CudaStream stream_;
  bool finished_ = false;
};

// Counters in GPU memory, which start at zero, and in which kernels count overflows.
class Counters {
 public:
  Counters(const Transfer& transfer, size_t count);

  Counter* at(size_t index) const { return reinterpret_cast<Counter*>(workspace_.memory.get()) + index; }
  // Waits for the stream, returns the counts, and releases the counters' memory.
  std::vector<Counter> collect();

 private:
  const Transfer& transfer_;
  size_t count_;
  Workspace workspace_;
};

}  // namespace ferry::cuda
