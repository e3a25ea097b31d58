#include "plan/format.h"

#include "base/fail.h"
#include "tensor/geometry.h"

namespace ferry {

void add_tensor(const OpenContext& context, Archive& archive, Tensor tensor) {
  if (context.options.poll) context.options.poll();
  if (archive.tensors.find(tensor.name()) != nullptr)
    fail_in(*context.source, "two tensors are named {}", quote(tensor.name()));
  archive.tensors.add(std::move(tensor));
}

uint64_t declared_nbytes(const Source& source, std::string_view name, const Shape& shape, Encoding encoding) {
  if (shape.size() > kMaxRank) {
    fail_in<UnsupportedError>(source, "tensor {} has {} dimensions; the limit is {}", quote(name), shape.size(),
                              kMaxRank);
  }
  const std::optional<uint64_t> nbytes = checked_nbytes(shape, encoding);
  if (!nbytes)
    fail_in(source, "tensor {} has an impossible shape for {}, {}", quote(name), encoding.name(), format_shape(shape));
  if (encoding.is_quantized() && !can_hold_shape(encoding, shape)) {
    fail_in(source, "tensor {} has shape {}, but rows of {} are a multiple of {}", quote(name), format_shape(shape),
            encoding.name(), encoding.block_values());
  }
  return *nbytes;
}

}  // namespace ferry
