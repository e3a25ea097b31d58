#include "tensor/runs.h"

#include "base/scratch.h"
#include "encodings/transcode.h"
#include "io/spill.h"
#include "tensor/pass.h"
#include "tensor/strided.h"
#include "tensor/views.h"

namespace ferry {

TensorDataPtr row_major_copy(const Tensor& tensor, const Poll& poll) {
  const Encoding stored = tensor.data()->encoding();
  const auto spill = std::make_shared<Spill>(stored.nbytes(tensor.size()));
  Pass copy(tensor, stored, Pass::Order::kAny);
  const auto write = [&](size_t /*target*/, uint64_t offset, std::span<const std::byte> bytes) {
    spill->write(offset, bytes);
  };
  copy.open(poll);
  for (uint64_t piece = 0; piece < copy.pieces(); ++piece) {
    if (poll) poll();
    copy.run(piece, {.emit = write});
  }
  copy.finish(true, poll);
  return strided_data({tensor.size()}, stored, {.extent = plain_extent(spill), .scale = tensor.scale()});
}

TensorDataPtr plain_elements(const TensorDataPtr& data) {
  return data->encoding().is_quantized() || data->encoding().block_values() != 1 ? decoded_view(data) : data;
}

RunReader::RunReader(const Tensor& tensor, const ReadContext& context, Options options) {
  const bool scattered = Pass(tensor, tensor.data()->encoding(), Pass::Order::kRowMajor).reorders();
  const TensorDataPtr ordered = scattered ? row_major_copy(tensor, context.poll) : tensor.data();
  flat_ = flat_view(options.keeps_blocks ? ordered : plain_elements(ordered));
  ReadContext own = context.for_part();
  own.in_order = options.in_order;
  reader_ = flat_->open(own);
}

void RunReader::read_elements(uint64_t first, uint64_t count, std::byte* out) const {
  reader_->read({{first}, {count}}, {out, encoding().nbytes(count)});
}

void RunReader::read_floats(uint64_t first, uint64_t count, float* out) const {
  ferry::read_floats(*reader_, encoding(), {{first}, {count}}, out);
}

void read_as(TensorReader& reader, Encoding stored, const Box& box, DType dtype, std::byte* out) {
  const uint64_t count = element_count(box.shape);
  if (stored == dtype) return reader.read(box, {out, stored.nbytes(count)});
  const Scratch elements(stored.nbytes(count));
  reader.read(box, elements.bytes());
  transcode(stored, elements.bytes().data(), count, dtype, out);
}

}  // namespace ferry
