// Uploads bytes to a GPU through two pinned buffers, so that decoding on the host overlaps with the copies.
//
// The caller asks for `room` in the buffer that is being filled, produces its bytes there, and says with `send` where
// on the GPU they belong. A send is held back, so that later ones can join it: adjacent destinations become one longer
// copy, and equally spaced ones, such as the rows of a tile, become one 2-D copy. When the buffer is full, its copies
// are queued, an event is recorded after them, and the buffers swap. The host waits for a buffer's event before it
// fills that buffer again.
#pragma once

#include <optional>
#include <span>

#include "devices/cuda/transfer.h"

namespace ferry::cuda {

// Each thread needs an uploader of its own.
class PinnedUploader {
 public:
  explicit PinnedUploader(Transfer& transfer) : transfer_(transfer) {}

  // Returns `size` bytes of pinned memory, aligned to 64 bytes, or null if `size` is 0 or over
  // StagingBuffer::kLargestSize. Send those bytes before calling `room` again.
  std::byte* room(uint64_t size);
  // Uploads `bytes` to the GPU address `to`. Bytes outside the latest `room` are first copied into pinned memory.
  void send(std::span<const std::byte> bytes, std::byte* to);
  // Uploads quantized blocks from the latest `room`, and runs `job` on them on the GPU. `job.blocks` is ignored.
  void send_blocks(std::span<const std::byte> blocks, const DecodeJob& job);
  // Queues the copy that was held back. Call this before sending to another GPU allocation, or with another kind of
  // DecodeJob, since such a send must not be merged into that copy.
  void queue_copy();
  // Queues the pending copy and returns the buffers to the pool. Without this call, the destructor frees them.
  void close();

 private:
  // A copy that is not yet queued: `rows` runs of `width` bytes, adjacent in the buffer and `pitch` apart on the GPU.
  struct Copy {
    uint64_t offset = 0;
    uint64_t width = 0;
    uint64_t rows = 0;
    std::byte* to = nullptr;
    uint64_t pitch = 0;
    std::optional<DecodeJob> decode = {};
  };

  std::optional<uint64_t> offset_of(std::span<const std::byte> bytes) const;
  bool extends_copy(uint64_t offset, uint64_t size, std::byte* to);
  void retire_buffer();

  Transfer& transfer_;
  StagingBuffer filling_;
  StagingBuffer draining_;
  uint64_t used_ = 0;
  Copy copy_;
};

}  // namespace ferry::cuda
