#pragma once

#include <optional>
#include <span>

#include "devices/cuda/transfer.h"

namespace ferry::cuda {

// One thread's way to the GPU. It fills one pinned buffer while the GPU copies from the other, and sends neighbouring
// runs, or evenly spaced ones, as one copy.
class Lane {
 public:
  explicit Lane(Transfer& transfer) : transfer_(transfer) {}

  // Pinned memory, aligned to 64 bytes, whose contents are to be sent before the next call. Null if it is too much.
  std::byte* room(uint64_t size);
  // Bytes that do not lie in the last room are first copied to one.
  void send(std::span<const std::byte> bytes, std::byte* to);
  // Sends whole blocks, which lie in the last room, and decodes them there. `job.blocks` is ignored.
  void send_blocks(std::span<const std::byte> blocks, const DecodeJob& job);
  // Keeps what follows from joining what came before, as it must if it goes to another allocation or kernel.
  void queue_copy();
  // Queues what was sent. A lane that is destroyed without it frees its buffers.
  void close();

 private:
  // `rows` runs that lie end to end in the buffer.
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
  Staging filling_;
  Staging draining_;
  uint64_t used_ = 0;
  Copy copy_;
};

}  // namespace ferry::cuda
