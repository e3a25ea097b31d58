#include "tensorferry/quantize.h"

#include "base/fail.h"
#include "encodings/sbs.h"
#include "encodings/transcode.h"
#include "load/memory.h"
#include "tensor/views.h"

namespace ferry {
namespace {

Encoding block_type(Encoding encoding) {
  if (!as_block_type(encoding).is_quantized())
    fail<std::invalid_argument>("{} is a dtype, not a block type such as q4_k", encoding.name());
  return as_block_type(encoding);
}

}  // namespace

Array quantize(const Tensor& tensor, Encoding as, const std::optional<Tensor>& importance, const ReadOptions& options) {
  as = block_type(as);
  OutputTensor output{tensor, as};
  if (!can_transcode(DType::kF32, as)) fail<std::invalid_argument>("{} is only read, as it has no encoder", as.name());
  if (needs_importance(as) && !importance && as != tensor.encoding())
    fail<std::invalid_argument>("{} needs an importance for each column of tensor {}", as.name(), quote(tensor.name()));
  if (as == tensor.encoding() && tensor.scale() != 1) output.source = {tensor.name(), decoded_view(tensor.data())};
  check_conversion(tensor, as);
  if (!is_floating(tensor.encoding())) {
    fail<UnsupportedError>("tensor {} is {}, and only floats are quantized; cast it first", quote(tensor.name()),
                           tensor.encoding().name());
  }
  if (!can_hold_shape(as, tensor.shape())) {
    fail<UnsupportedError>("tensor {} is {} already, in blocks that run across its rows", quote(tensor.name()),
                           as.name());
  }
  if (importance) {
    const auto columns = std::make_shared<const Importance>(*importance);
    columns->check(tensor);
    if (as.spec().encode_weighted != nullptr && as != tensor.encoding()) output.pass_options.importance = columns;
  }
  return read_all({output}, options)[0];
}

Array dequantize(const Tensor& blocks, Encoding from, DType dtype, const ReadOptions& options) {
  from = block_type(from);
  Shape shape = blocks.shape();
  const std::optional<uint64_t> row = values_in_bytes(from, shape.empty() ? 0 : shape.back());
  if (blocks.encoding() != DType::kU8 || shape.empty() || !row ||
      (shape.size() > 1 && *row % from.block_values() != 0)) {
    fail<std::invalid_argument>(
        "{} needs rows of u8 that are a multiple of {} bytes{}, not {} of shape {}", from.name(), from.block_bytes(),
        spans_rows(from) ? ", or one row of any number of values" : "", blocks.encoding().name(), format_shape(shape));
  }
  shape.back() = *row;
  if (const std::optional<Location> location = blocks.data()->location()) {
    if (options.verify) blocks.data()->open({})->verify(poll_this_thread);
    return read({blocks.name(), from, std::move(shape), location->source, location->offset}, dtype, options);
  }
  const Array packed = read(blocks, {}, {.threads = options.threads});
  return read(Tensor::from_bytes(blocks.name(), from, std::move(shape), packed.bytes()), dtype, options);
}

}  // namespace ferry
