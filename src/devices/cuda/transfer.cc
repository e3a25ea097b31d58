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
  constexpr unsigned kMostWorkers = 16;  // With two buffers each, 16 workers fill the pool of pinned memory.
  return address_of(stream_) == kPerThreadStream ? 1 : worker_count(wanted, kMostWorkers);
}

void Transfer::launch(CUfunc_st* kernel, uint64_t blocks_x, uint64_t blocks_y, void* job) const {
  context().call(context().driver().launch, kernel, static_cast<unsigned>(blocks_x), static_cast<unsigned>(blocks_y), 1,
                 kThreadsPerBlock, 1, 1, 0, stream_, &job, nullptr);
}

void Transfer::launch(DecodeJob job) const {
  launch(gpu_->kernels({}).decode_blocks, ceil_div(job.values, kValuesPerThread * kThreadsPerBlock), 1, &job);
}

void Transfer::launch(PixelJob job, uint64_t patches, uint64_t largest) const {
  constexpr uint64_t kPixelsPerThread = 16;
  constexpr uint64_t kMostBlocks = 1024;
  const uint64_t blocks = std::clamp<uint64_t>(largest / (kPixelsPerThread * kThreadsPerBlock), 1, kMostBlocks);
  launch(gpu_->kernels({}).copy_pixels, patches, blocks, &job);
}

void Transfer::download(const void* on_device, std::span<std::byte> out) const {
  queue(&Driver::download, out.data(), address_of(on_device), out.size());
  end_download();
}

void Transfer::download(const RowCopy& rows) const {
  queue(&Driver::copy_rows, &rows);
  end_download();
}

void Transfer::end_download() const {
  try {
    wait();
  } catch (const DeviceError&) {
    context().call_quietly(context().driver().wait_for_stream, stream_);  // The caller is about to free its buffer.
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

Counters::Counters(const Transfer& transfer, size_t count)
    : transfer_(transfer), count_(count), workspace_(transfer.gpu().take_workspace(count * sizeof(Counter))) {
  transfer.queue(&Driver::fill, address_of(at(0)), uint8_t{0}, count * sizeof(Counter));
}

std::vector<Counter> Counters::collect() {
  std::vector<Counter> counts(count_);
  transfer_.download(at(0), std::as_writable_bytes(std::span(counts)));
  transfer_.gpu().give_back(std::exchange(workspace_, {}));
  return counts;
}

}  // namespace ferry::cuda
