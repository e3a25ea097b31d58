#include "devices/cuda/transfer.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/workers.h"

namespace ferry::cuda {

Transfer::Transfer(std::shared_ptr<Gpu> gpu, std::optional<CudaStream> stream)
    : gpu_(std::move(gpu)),
      own_stream_(stream ? nullptr : context().create_stream()),
      stream_(stream.value_or(own_stream_.get())) {}

Transfer::~Transfer() {
  if (!finished_) context().call_quietly(context().driver().wait_for_stream, stream_);
}

unsigned Transfer::worker_limit(unsigned wanted) const {
  constexpr unsigned kMostWorkers = 16;  // Their pinned buffers are as many as are kept.
  return address_of(stream_) == kPerThreadStream ? 1 : worker_count(wanted, kMostWorkers);
}

void Transfer::launch(CUfunc_st* kernel, uint64_t groups_x, uint64_t groups_y, void* job) const {
  context().call(context().driver().launch, kernel, static_cast<unsigned>(groups_x), static_cast<unsigned>(groups_y), 1,
                 kThreadsPerGroup, 1, 1, 0, stream_, &job, nullptr);
}

void Transfer::launch(DecodeJob job) const {
  launch(gpu_->kernels({}).decode_blocks, ceil_div(job.values, kValuesPerThread * kThreadsPerGroup), 1, &job);
}

void Transfer::launch(PixelJob job, uint64_t patches, uint64_t largest) const {
  constexpr uint64_t kPixelsPerThread = 16;
  constexpr uint64_t kMostGroups = 1024;
  const uint64_t groups = std::clamp<uint64_t>(largest / (kPixelsPerThread * kThreadsPerGroup), 1, kMostGroups);
  launch(gpu_->kernels({}).copy_pixels, patches, groups, &job);
}

std::shared_ptr<Counter> Transfer::make_counters(size_t count) const {
  const Memory memory = context().allocate(count * sizeof(Counter));
  queue(&Driver::fill, address_of(memory.get()), uint8_t{0}, count * sizeof(Counter));
  return std::reinterpret_pointer_cast<Counter>(memory);
}

void Transfer::download(const void* on_device, std::span<std::byte> out) const {
  queue(&Driver::download, out.data(), address_of(on_device), out.size());
  try {
    wait();
  } catch (const DeviceError&) {
    context().call_quietly(context().driver().wait_for_stream, stream_);  // The caller is about to free `out`.
    throw;
  }
}

void Transfer::wait() const { context().call(context().driver().wait_for_stream, stream_); }

Event Transfer::finish() {
  Event done = own_stream_ ? nullptr : context().create_event();
  done ? queue(&Driver::record_event, done.get()) : wait();
  finished_ = true;
  return done;
}

}  // namespace ferry::cuda
