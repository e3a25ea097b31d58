#include "devices/cuda/upload.h"

#include "devices/cuda/blocks.h"
#include "devices/cuda/pinned_uploader.h"

namespace ferry::cuda {

class Upload::TensorOutlet final : public Outlet {
 public:
  explicit TensorOutlet(const Upload& upload) : upload_(upload), uploader_(upload.transfer_) {}

  std::byte* room(uint64_t size) override { return uploader_.room(size); }

  void send(size_t tensor, uint64_t offset, std::span<const std::byte> bytes) override {
    if (std::exchange(last_tensor_, tensor) != tensor) uploader_.queue_copy();
    std::byte* const address = upload_.addresses_[tensor];
    const std::optional<DType> to = upload_.decoded_to_[tensor];
    if (!to) return uploader_.send(bytes, address + offset);

    const Encoding from = upload_.tensors_[tensor].encoding;
    const auto values_in = [&](uint64_t size) { return size / from.block_bytes() * from.block_values(); };
    uploader_.send_blocks(bytes, {.out = address + Encoding(*to).nbytes(values_in(offset)),
                                  .overflows = upload_.counters_ ? upload_.counters_->at(tensor) : nullptr,
                                  .values = values_in(bytes.size()),
                                  .type = *block_type_of(from),
                                  .to = *to});
  }

  void close() override { uploader_.close(); }

 private:
  const Upload& upload_;
  PinnedUploader uploader_;
  size_t last_tensor_ = 0;
};

Upload::Upload(Transfer& transfer, std::vector<OutputTensor> tensors, std::vector<std::byte*> addresses)
    : transfer_(transfer),
      tensors_(std::move(tensors)),
      addresses_(std::move(addresses)),
      decoded_to_(tensors_.size()) {}

void Upload::decode_on_gpu(size_t tensor) {
  OutputTensor& output = tensors_[tensor];
  decoded_to_[tensor] = std::exchange(output.encoding, output.source.encoding()).dtype();
  // Only f16 needs overflow counters, since no quantized value is too large for bf16 or f32.
  if (decoded_to_[tensor] == DType::kF16 && !counters_) counters_.emplace(transfer_, tensors_.size());
}

std::unique_ptr<Outlet> Upload::make_outlet() const { return std::make_unique<TensorOutlet>(*this); }

std::vector<Counter> Upload::overflows() {
  return counters_ ? counters_->collect() : std::vector<Counter>(tensors_.size());
}

}  // namespace ferry::cuda
