#include "devices/cuda/download.h"

#include <algorithm>
#include <cstdlib>

#include "tensor/strided.h"
#include "tensor/views.h"

namespace ferry::cuda {
namespace {

struct DeviceRange {
  ContextPtr context;
  Address start;
  uint64_t size;
  std::shared_ptr<const void> owner;
  Event ready;
};

class DeviceReader final : public ExtentReader {
 public:
  explicit DeviceReader(const DeviceRange& range) : range_(range), context_(*range.context) {
    if (range.ready) context_.call(context_.driver().wait_for_event, range.ready.get());
  }

  std::string name() const override { return context_.device().name(); }
  uint64_t size() const override { return range_.size; }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    if (!out.empty()) context_.call(context_.driver().download_now, out.data(), range_.start + offset, out.size());
  }

  void read_rows(uint64_t offset, uint64_t width, uint64_t pitch, std::span<std::byte> out) const override {
    if (pitch < width || pitch > RowCopy::kLargestPitch) return ExtentReader::read_rows(offset, width, pitch, out);
    const RowCopy rows{.from = {.type = kDeviceMemory, .device = range_.start + offset, .pitch = pitch},
                       .to = {.type = kHostMemory, .host = out.data(), .pitch = width},
                       .width = width,
                       .height = out.size() / width};
    context_.call(context_.driver().copy_rows_now, &rows);
  }

 private:
  const DeviceRange& range_;
  const Context& context_;
};

class DeviceExtent final : public Extent {
 public:
  explicit DeviceExtent(DeviceRange range) : range_(std::move(range)) {}

  std::unique_ptr<ExtentReader> open(const Poll& /*poll*/) const override {
    return std::make_unique<DeviceReader>(range_);
  }

 private:
  DeviceRange range_;
};

}  // namespace

// An axis with a negative stride is read forwards from its far end, and a slice view then reverses it.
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
      std::make_shared<DeviceExtent>(DeviceRange{std::move(context), start, size, std::move(owner), std::move(ready)});
  const TensorDataPtr data = strided_data(std::move(shape), encoding, {extent, 0, std::move(forwards)});
  return std::ranges::count(ranges, -1, &Range::step) == 0 ? data : slice_view(data, std::move(ranges));
}

}  // namespace ferry::cuda
