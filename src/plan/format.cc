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

void CutFinder::note(std::string_view tensor, uint64_t end) {
  if (end > source_.size() && (!first_ || end < first_->first)) first_.emplace(end, tensor);
  whole_ = std::max(whole_, end);
}

void CutFinder::check() const {
  if (first_) fail_truncated(source_, "tensor " + quote(first_->second), first_->first, whole_);
}

void fail_as_missing(const std::string& path) {
  fail<FormatError>("{}: this part of the model is missing; download or copy all of its folder", printable(path));
}

}  // namespace ferry
