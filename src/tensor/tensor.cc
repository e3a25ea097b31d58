#include "tensorferry/tensor.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "encodings/spec.h"
#include "tensor/dense.h"
#include "tensor/pass.h"

namespace ferry {
namespace {

class UnreadableData final : public TensorData {
 public:
  UnreadableData(Shape shape, std::string message)
      : TensorData(std::move(shape), kUnknownEncoding), message_(std::move(message)) {}

  std::unique_ptr<TensorReader> open(const Poll& /*poll*/) const override { throw UnsupportedError(message_); }
  std::shared_ptr<const TensorData> flattened() const override { return nullptr; }
  Shape piece_shape(const Shape& within, uint64_t /*max_values*/) const override { return within; }

 private:
  std::string message_;
};

}  // namespace

std::shared_ptr<const TensorData> unreadable_data(Shape shape, std::string message) {
  return std::make_shared<UnreadableData>(std::move(shape), std::move(message));
}

Tensor::Tensor(std::string name, Encoding encoding, Shape shape, std::shared_ptr<const Source> source, uint64_t offset)
    : name_(std::move(name)) {
  const std::optional<uint64_t> nbytes = checked_nbytes(shape, encoding);
  if (!nbytes || (encoding.is_quantized() && !rows_hold_whole_blocks(shape, encoding))) {
    fail<std::invalid_argument>("tensor {}: {} is not a possible shape for {}", quote(name_), format_shape(shape),
                                encoding.name());
  }
  if (!source || saturating_add(offset, *nbytes) > source->size()) {
    fail<std::invalid_argument>("tensor {} needs {} bytes at offset {}, but its source has {}", quote(name_), *nbytes,
                                offset, source ? source->size() : 0);
  }
  data_ = dense_data(std::move(shape), encoding, {plain_extent(std::move(source)), offset});
}

Tensor Tensor::from_bytes(std::string name, Encoding encoding, Shape shape, std::span<const std::byte> bytes,
                          std::shared_ptr<const void> owner) {
  Tensor tensor(std::move(name), encoding, std::move(shape), memory_source(bytes, std::move(owner)));
  if (tensor.nbytes() != bytes.size()) {
    fail<std::invalid_argument>("tensor {} needs {} bytes, but was given {}", quote(tensor.name()), tensor.nbytes(),
                                bytes.size());
  }
  return tensor;
}

const Shape& Tensor::shape() const { return data_->shape(); }
Encoding Tensor::encoding() const { return data_->encoding(); }
uint64_t Tensor::size() const { return element_count(shape()); }

uint64_t Tensor::read(Encoding as, std::span<std::byte> out) const { return read(whole_box(shape()), as, out); }

uint64_t Tensor::read(const Box& box, Encoding as, std::span<std::byte> out) const {
  Pass pass(*this, as, box);
  if (const uint64_t needed = as.nbytes(element_count(box.shape)); out.size() != needed) {
    fail<std::invalid_argument>("reading tensor {} needs a buffer of {} bytes, not {}", quote(name_), needed,
                                out.size());
  }
  pass.open({});
  for (uint64_t piece = 0; piece < pass.pieces(); ++piece) {
    pass.run(piece,
             [&](uint64_t offset, std::span<const std::byte> bytes) { std::ranges::copy(bytes, out.data() + offset); });
  }
  return pass.finish();
}

}  // namespace ferry
