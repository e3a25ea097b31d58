#include "devices/cuda/pinned_uploader.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace ferry::cuda {

std::byte* PinnedUploader::room(uint64_t size) {
  if (size == 0 || size > StagingBuffer::kLargestSize) return nullptr;
  used_ = round_up(used_, 64);
  if (used_ + size > filling_.size) {
    retire_buffer();
    std::swap(filling_, draining_);
    used_ = 0;
    if (filling_.size >= size) {
      transfer_.context().call(transfer_.context().driver().wait_for_event, filling_.last_use.get());
    } else {
      if (filling_.host) transfer_.gpu().give_back(std::exchange(filling_, {}));
      filling_ = transfer_.gpu().take_staging(size);
    }
  }
  return filling_.host.get() + std::exchange(used_, used_ + size);
}

std::optional<uint64_t> PinnedUploader::offset_of(std::span<const std::byte> bytes) const {
  const uint64_t offset = address_of(bytes.data()) - address_of(filling_.host.get());
  return offset < filling_.size ? std::optional(offset) : std::nullopt;
}

void PinnedUploader::send(std::span<const std::byte> bytes, std::byte* to) {
  if (bytes.empty()) return;
  if (const std::optional<uint64_t> offset = offset_of(bytes)) {
    if (extends_copy(*offset, bytes.size(), to)) return;
    queue_copy();
    copy_ = {*offset, bytes.size(), 1, to};
    return;
  }
  for (uint64_t done = 0; done < bytes.size(); done += StagingBuffer::kUsualSize) {
    const uint64_t size = std::min(StagingBuffer::kUsualSize, bytes.size() - done);
    std::byte* const pinned = room(size);
    std::copy_n(bytes.data() + done, size, pinned);
    send({pinned, size}, to + done);
  }
}

bool PinnedUploader::extends_copy(uint64_t offset, uint64_t size, std::byte* to) {
  if (copy_.rows == 0 || copy_.decode || offset != copy_.offset + copy_.rows * copy_.width) return false;
  const uint64_t distance = address_of(to) - address_of(copy_.to);
  if (copy_.rows == 1 && distance == copy_.width) {
    copy_.width += size;
    return true;
  }
  if (copy_.rows == 1) copy_.pitch = distance;
  if (size != copy_.width || copy_.pitch < size || copy_.pitch > RowCopy::kLargestPitch ||
      distance != copy_.rows * copy_.pitch)
    return false;
  ++copy_.rows;
  return true;
}

void PinnedUploader::send_blocks(std::span<const std::byte> blocks, const DecodeJob& job) {
  if (blocks.empty()) return;
  const uint64_t offset = offset_of(blocks).value();
  if (copy_.decode && offset == copy_.offset + copy_.width &&
      job.out == copy_.decode->out + Encoding(job.to).nbytes(copy_.decode->values)) {
    copy_.width += blocks.size();
    copy_.decode->values += job.values;
    return;
  }
  queue_copy();
  if (!filling_.device) filling_.device = transfer_.context().allocate(filling_.size);
  copy_ = {offset, blocks.size(), 1, filling_.device.get() + offset, 0, job};
  copy_.decode->blocks = copy_.to;
}

void PinnedUploader::queue_copy() {
  const Copy copy = std::exchange(copy_, {});
  const std::byte* from = filling_.host.get() + copy.offset;
  if (copy.rows == 1) {
    transfer_.queue(&Driver::upload, address_of(copy.to), from, copy.width);
  } else if (copy.rows > 1) {
    const RowCopy rows{.from = {.type = kHostMemory, .host = from, .pitch = copy.width},
                       .to = {.type = kDeviceMemory, .device = address_of(copy.to), .pitch = copy.pitch},
                       .width = copy.width,
                       .height = copy.rows};
    transfer_.queue(&Driver::copy_rows, &rows);
  }
  if (copy.decode) transfer_.launch(*copy.decode);
}

void PinnedUploader::retire_buffer() {
  queue_copy();
  if (filling_.host) transfer_.queue(&Driver::record_event, filling_.last_use.get());
}

void PinnedUploader::close() {
  retire_buffer();
  for (StagingBuffer* buffer : {&draining_, &filling_}) {
    if (buffer->host) transfer_.gpu().give_back(std::exchange(*buffer, {}));
  }
}

}  // namespace ferry::cuda
