#include "devices/cuda/download.h"

#include <algorithm>
#include <cstdlib>

#include "tensor/strided.h"
#include "tensor/views.h"

namespace ferry::cuda {
namespace {

struct Stretch {
  ContextPtr context;
  Address start;
  uint64_t size;
  std::shared_ptr<const void> owner;
  Event ready;
};

class DeviceReader final : public ExtentReader {
 public:
  explicit DeviceReader(const Stretch& stretch) : stretch_(stretch), context_(*stretch.context) {
    if (stretch.ready) context_.call(context_.driver().wait_for_event, stretch.ready.get());
  }

  std::string name() const override { return context_.device().name(); }
  uint64_t size() const override { return stretch_.size; }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    if (!out.empty()) context_.call(context_.driver().download_now, out.data(), stretch_.start + offset, out.size());
  }

  void read_rows(uint64_t offset, uint64_t width, uint64_t pitch, std::span<std::byte> out) const override {
    if (pitch < width || pitch > RowCopy::kLargestPitch) return ExtentReader::read_rows(offset, width, pitch, out);
    const RowCopy rows{.from = {.type = kDeviceMemory, .device = stretch_.start + offset, .pitch = pitch},
                       .to = {.type = kHostMemory, .host = out.data(), .pitch = width},
                       .width = width,
                       .height = out.size() / width};
    context_.call(context_.driver().copy_rows_now, &rows);
  }

 private:
  const Stretch& stretch_;
  const Context& context_;
};

class DeviceExtent final : public Extent {
 public:
  explicit DeviceExtent(Stretch stretch) : stretch_(std::move(stretch)) {}

  std::unique_ptr<ExtentReader> open(const Poll& /*poll*/) const override {
    return std::make_unique<DeviceReader>(stretch_);
  }

 private:
  Stretch stretch_;
};

}  // namespace

// An axis that runs backwards is stored forwards from its far end, and reversed by a view.
TensorDataPtr device_data(ContextPtr context, Shape shape, DType dtype, const std::byte* first,
                          const std::vector<int64_t>& strides, std::shared_ptr<const void> owner, Event ready) {
  const Encoding encoding = dtype;
  Address start = address_of(first);
  Shape forwards;
  std::vector<Range> ranges;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    const auto length = static_cast<uint64_t>(std::abs(strides[axis]));
    forwards.push_back(length / encoding.block_bytes());
    ranges.push_back(strides[axis] < 0 ? Range{shape[axis] - 1, shape[axis], -1} : Range{0, shape[axis]});
    start -= ranges.back().start * length;
  }
  const uint64_t size = encoding.nbytes(elements_spanned(shape, forwards));
  const auto extent =
      std::make_shared<DeviceExtent>(Stretch{std::move(context), start, size, std::move(owner), std::move(ready)});
  const TensorDataPtr data = strided_data(std::move(shape), encoding, {extent, 0, std::move(forwards)});
  return std::ranges::count(ranges, -1, &Range::step) == 0 ? data : slice_view(data, std::move(ranges));
}

}  // namespace ferry::cuda
