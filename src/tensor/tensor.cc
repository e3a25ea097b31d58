#include "tensorferry/tensor.h"

#include "base/arithmetic.h"
#include "base/fail.h"
#include "encodings/spec.h"
#include "tensor/pass.h"
#include "tensor/rearranged.h"
#include "tensor/strided.h"
#include "tensor/views.h"
#include "tensor/whole_file.h"

namespace ferry {
namespace {

class ComputedData final : public TensorData {
 public:
  ComputedData(Shape shape, Encoding encoding, OpenReader opener, ListReads lister)
      : TensorData(std::move(shape), encoding), open_(std::move(opener)), list_reads_(std::move(lister)) {}

  std::unique_ptr<TensorReader> open(const ReadContext& context) const override { return open_(context); }
  void list_reads(const Box& box, ReadList& reads) const override {
    if (list_reads_) list_reads_(box, reads);
  }

 private:
  OpenReader open_;
  ListReads list_reads_;
};

uint64_t possible_nbytes(std::string_view name, const Shape& shape, Encoding encoding) {
  const std::optional<uint64_t> nbytes = checked_nbytes(shape, encoding);
  if (!nbytes || (encoding.is_quantized() && !can_hold_shape(encoding, shape))) {
    fail<std::invalid_argument>("tensor {}: {} is not a possible shape for {}", quote(name), format_shape(shape),
                                encoding.name());
  }
  return *nbytes;
}

bool lies_inside(const Range& range, uint64_t size) {
  if (range.count == 0) return true;
  const auto step = static_cast<uint64_t>(range.step);
  const uint64_t reach = saturating_mul(range.count - 1, range.step < 0 ? 0 - step : step);
  return range.step != 0 && range.start < size && reach <= (range.step < 0 ? range.start : size - 1 - range.start);
}

bool is_exact_in_f32(Encoding encoding) {
  return encoding == DType::kF32 || is_folded(encoding) || (is_floating(encoding) && encoding.spec().decode != nullptr);
}

std::optional<Location> location_in_file(const Tensor& tensor) {
  if (tensor.size() == 0 || tensor.scale() != 1 || tensor.data()->folded()) return std::nullopt;
  const std::optional<Location> location = tensor.data()->location();
  return location && is_whole_file(*location->source) ? location : std::nullopt;
}

}  // namespace

TensorDataPtr computed_data(Shape shape, Encoding encoding, OpenReader open, ListReads list_reads) {
  return std::make_shared<ComputedData>(std::move(shape), encoding, std::move(open), std::move(list_reads));
}

TensorDataPtr unreadable_data(Shape shape, std::string message, bool damaged) {
  return computed_data(
      std::move(shape), kUnknownEncoding,
      [message = std::move(message), damaged](const ReadContext& /*context*/) -> std::unique_ptr<TensorReader> {
        if (damaged) throw FormatError(message);
        throw UnsupportedError(message);
      });
}

std::string why_unreadable(const Tensor& tensor) {
  try {
    tensor.data()->open({});
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

Tensor::Tensor(std::string name, Encoding encoding, Shape shape, std::shared_ptr<const Source> source, uint64_t offset)
    : name_(std::move(name)) {
  const uint64_t nbytes = possible_nbytes(name_, shape, encoding);
  if (!source || saturating_add(offset, nbytes) > source->size()) {
    fail<std::invalid_argument>("tensor {} needs {} bytes at offset {}, but its source has {}", quote(name_), nbytes,
                                offset, source ? source->size() : 0);
  }
  data_ = strided_data(std::move(shape), encoding, {plain_extent(std::move(source)), offset});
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

Tensor Tensor::from_strided(std::string name, DType dtype, Shape shape, const void* first, std::vector<int64_t> strides,
                            std::shared_ptr<const void> owner) {
  if (possible_nbytes(name, shape, dtype) != 0 && first == nullptr)
    fail<std::invalid_argument>("tensor {} has no data", quote(name));
  if (!strides.empty() && (strides.size() != shape.size() || Encoding(dtype).block_values() != 1)) {
    fail<std::invalid_argument>("tensor {} needs a stride for each axis, and elements of whole bytes", quote(name));
  }
  return {std::move(name), memory_data(std::move(shape), dtype, static_cast<const std::byte*>(first),
                                       std::move(strides), std::move(owner))};
}

Tensor Tensor::concatenate(std::string name, const std::vector<Tensor>& parts, size_t axis) {
  std::vector<NamedShape> shapes;
  for (const Tensor& part : parts) {
    check_conversion(part, part.data_->encoding());
    shapes.push_back({part.name(), part.shape()});
  }
  joined_shape(name, shapes, axis);
  if (parts.size() == 1) return parts[0].renamed(std::move(name));
  // Parts of different encodings are joined as f32, which must hold all of their values.
  const Tensor& first = parts[0];
  for (const Tensor& part : parts) {
    if (part.encoding() == first.encoding() || (is_exact_in_f32(first.encoding()) && is_exact_in_f32(part.encoding())))
      continue;
    fail<std::invalid_argument>("{} cannot be joined, since {} is {} and {} is {}", quote(name), quote(first.name()),
                                first.encoding().name(), quote(part.name()), part.encoding().name());
  }
  return concatenated(parts, axis).renamed(std::move(name));
}

Tensor Tensor::slice(std::vector<Range> ranges) const {
  check_conversion(*this, data_->encoding());
  while (ranges.size() < shape().size()) ranges.push_back({0, shape()[ranges.size()]});
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    if (axis < shape().size() && lies_inside(ranges[axis], shape()[axis])) continue;
    fail<std::invalid_argument>("the range for axis {} does not lie inside tensor {}, of shape {}", axis, quote(name_),
                                format_shape(shape()));
  }
  if (encoding().block_values() != 1) check_conversion(*this, DType::kF32);
  if (!can_hold_shape(encoding(), shape())) {
    fail<UnsupportedError>("tensor {} cannot be sliced, since its rows do not fill whole bytes", quote(name_));
  }
  return {name_, slice_view(data_, std::move(ranges))};
}

Tensor Tensor::reshape(Shape shape) const {
  possible_nbytes(name_, shape, DType::kU8);
  if (element_count(shape) != size()) {
    fail<std::invalid_argument>("tensor {} has shape {}, which is not of the same size as {}", quote(name_),
                                format_shape(this->shape()), format_shape(shape));
  }
  const bool cuts_blocks = encoding().is_quantized() && !can_hold_shape(encoding(), shape);
  return {name_, reshape_view(cuts_blocks ? decoded_view(data_) : data_, std::move(shape))};
}

const Shape& Tensor::shape() const { return data_->shape(); }

Encoding Tensor::encoding() const {
  const std::optional<Folded> folded = data_->folded();
  return folded ? folded->encoding : data_->encoding();
}

uint64_t Tensor::nbytes() const {
  const std::optional<Folded> folded = data_->folded();
  return folded ? folded->nbytes : encoding().nbytes(size());
}

std::optional<Scheme> Tensor::scheme() const {
  const std::shared_ptr<const StoredLayer> layer = stored_layer(*this);
  return layer ? layer->scheme : std::nullopt;
}

std::optional<uint64_t> Tensor::file_offset() const {
  const std::optional<Location> location = location_in_file(*this);
  return location ? std::optional(location->offset) : std::nullopt;
}

std::string Tensor::file() const {
  const std::optional<Location> location = location_in_file(*this);
  return location ? location->source->name() : "";
}

float Tensor::scale() const { return data_->scale(); }
uint64_t Tensor::size() const { return element_count(shape()); }

uint64_t Tensor::read(Encoding as, std::span<std::byte> out) const { return read(whole_box(shape()), as, out); }

uint64_t Tensor::read(const Box& box, Encoding as, std::span<std::byte> out) const {
  Pass pass(*this, as, box);
  if (const uint64_t needed = as.nbytes(element_count(box.shape)); out.size() != needed) {
    fail<std::invalid_argument>("reading tensor {} needs a buffer of {} bytes, not {}", quote(name_), needed,
                                out.size());
  }
  ReadList reads;
  if (!out.empty()) data_->list_reads(box, reads);
  const ReadAhead ahead(reads);
  pass.open({});
  for (uint64_t piece = 0; piece < pass.pieces(); ++piece) pass.run(piece, {.memory = out.data()});
  pass.finish(true, {});
  return pass.result().overflows;
}

}  // namespace ferry
