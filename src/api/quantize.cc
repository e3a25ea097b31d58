#include "tensorferry/quantize.h"

#include "api/memory.h"
#include "base/fail.h"
#include "recipes/llama_mixes.h"

namespace ferry {
namespace {

void check_block_type(Encoding encoding) {
  if (!encoding.is_quantized())
    fail<std::invalid_argument>("{} is a dtype, not a block type such as q4_k", encoding.name());
}

}  // namespace

Array quantize(const Tensor& tensor, Encoding as, const std::optional<Tensor>& importance, const ReadOptions& options) {
  check_block_type(as);
  OutputTensor output{tensor, llama_quantize::find_type(as.name(), true)};
  check_conversion(tensor, as);
  if (!is_floating(tensor.encoding())) {
    fail<UnsupportedError>("tensor {} is {}, and only floats are quantized; cast it first", quote(tensor.name()),
                           tensor.encoding().name());
  }
  if (!rows_hold_whole_blocks(tensor.shape(), as)) {
    fail<UnsupportedError>("tensor {} is {} already, in blocks that run across its rows", quote(tensor.name()),
                           as.name());
  }
  if (importance) {
    const auto columns = std::make_shared<const Importance>(*importance);
    columns->check(tensor);
    if (as.spec().encode_weighted != nullptr && as != tensor.encoding()) output.treatment.importance = columns;
  }
  return read_all({output}, options)[0];
}

Array dequantize(const Tensor& blocks, Encoding from, DType dtype, const ReadOptions& options) {
  check_block_type(from);
  Shape shape = blocks.shape();
  if (blocks.encoding() != DType::kU8 || shape.empty() || shape.back() % from.block_bytes() != 0) {
    fail<std::invalid_argument>("{} needs rows of u8 that are a multiple of {} bytes, not {} of shape {}", from.name(),
                                from.block_bytes(), blocks.encoding().name(), format_shape(shape));
  }
  shape.back() = shape.back() / from.block_bytes() * from.block_values();
  if (const std::optional<Location> location = blocks.data()->location()) {
    return read({blocks.name(), from, std::move(shape), location->source, location->offset}, dtype, options);
  }
  const Array packed = read(blocks, {}, {.threads = options.threads});
  return read(Tensor::from_bytes(blocks.name(), from, std::move(shape), packed.bytes()), dtype, options);
}

}  // namespace ferry
