// Turns a Raster's reads into raster::Requests, checks that they agree, and runs them on the CPU or a GPU.
#include <numeric>
#include <unordered_map>

#include "base/fail.h"
#include "engine/fill.h"
#include "engine/losses.h"
#include "formats/tiff/geo/geo.h"
#include "load/memory.h"
#include "raster/batch.h"
#include "raster_io/gpu.h"
#include "raster_io/state.h"
#include "tensor/geometry.h"

namespace ferry {
namespace {

using raster::Conversion;
using Wrong = std::invalid_argument;

enum class Wanted : uint8_t { kValues, kValidity };

// The image, the bands and the conversion that all windows of one raster share.
struct Reading {
  const raster::Image* image;
  std::vector<uint32_t> bands;
  Conversion conversion;
};

std::vector<uint32_t> bands_for(const raster::Image& image, const RasterOptions& options) {
  std::vector<uint32_t> bands = options.bands.value_or(std::vector<uint32_t>(image.grid().bands));
  if (!options.bands) std::iota(bands.begin(), bands.end(), 0);
  for (const uint32_t band : bands) {
    if (band < image.grid().bands) continue;
    fail<Wrong>("{}: there is no band {}; it has {}, counted from 0", printable(image.name()), band,
                count_of(image.grid().bands, "band"));
  }
  return bands;
}

DType dtype_for(const raster::Image& image, const RasterOptions& options) {
  if (options.dtype) return *options.dtype;
  if (options.out) return options.out->dtype();
  const DType stored = image.dtype();
  if ((!options.scale && !options.nodata_to_nan) || is_complex(stored)) return stored;
  return stored == DType::kF32 || image.sample_bytes() <= 2 ? DType::kF32 : DType::kF64;
}

Reading reading_of_values(const Raster& raster, const RasterOptions& options) {
  const tiff::Image& image = raster.state().image();
  return {&image, bands_for(image, options),
          Conversion(image, {.to = dtype_for(image, options),
                             .nodata = options.nodata_to_nan ? Conversion::Nodata::kToNan : Conversion::Nodata::kKeep,
                             .mask = options.nodata_to_nan ? raster.state().mask(raster.mask_source()) : raster::Mask(),
                             .scales = options.scale ? raster.scales() : std::vector<double>(),
                             .offsets = options.scale ? raster.offsets() : std::vector<double>(),
                             .fill_value = options.fill_value})};
}

Reading reading_of_validity(const Raster& raster, const RasterOptions& options) {
  const raster::Mask mask = raster.state().mask(raster.mask_source());
  const raster::Image& image = mask.image != nullptr ? *mask.image : raster.state().image();
  std::vector<uint32_t> bands = bands_for(raster.state().image(), options);
  if (mask.image != nullptr) {
    for (uint32_t& band : bands) band = mask.band_for(band);
  }
  return {&image, std::move(bands), Conversion(image, {DType::kBool, Conversion::Nodata::kToValidity, mask})};
}

raster::Steps steps_for(int64_t start, uint64_t size, uint64_t step) {
  constexpr int64_t kFarthest = int64_t{1} << 48;
  if (start < -kFarthest || start > kFarthest || size > kFarthest)
    fail<Wrong>("a window must lie within 2^48 pixels of the raster");
  if (step == 0) fail<Wrong>("a step must be at least 1");
  return {start, ceil_div(size, step), step >= size ? 1 : static_cast<int64_t>(step)};
}

class Batch {
 public:
  Batch(const RasterOptions& options, Wanted wanted) : options_(options), wanted_(wanted) {}

  void add(const Raster& raster, const std::optional<Window>& given) {
    const Reading& reading = reading_of(raster);
    const Size size = reading.image->grid().size;
    const Window window = given.value_or(Window{0, 0, size.height, size.width});
    const raster::Request request{reading.image, reading.bands,
                                  steps_for(window.row, window.height, options_.step.height),
                                  steps_for(window.column, window.width, options_.step.width), &reading.conversion};
    const Shape shape{reading.bands.size(), request.rows.count, request.columns.count};
    if (requests_.empty()) std::tie(shape_, dtype_) = std::pair(shape, reading.conversion.to());
    if (shape != shape_ || reading.conversion.to() != dtype_) {
      fail<Wrong>("{}: window {} gives {} {}, but the first gives {} {}; the windows of a batch must agree",
                  printable(reading.image->name()), requests_.size(), dtype_name(reading.conversion.to()),
                  format_shape(shape), dtype_name(dtype_), format_shape(shape_));
    }
    const uint64_t inside =
        request.rows.indexes_within(0, size.height).size() * request.columns.indexes_within(0, size.width).size();
    raster.state().check_output(saturating_mul(inside, Encoding(dtype_).nbytes(shape[0])));
    requests_.push_back(request);
  }

  // Gives the result this raster's bands and dtype, in case no window is added.
  void expect(const Raster& raster) {
    const Reading& reading = reading_of(raster);
    std::tie(shape_, dtype_) = std::pair(Shape{reading.bands.size(), 0, 0}, reading.conversion.to());
  }

  Array read_one(const Raster& raster, const std::optional<Window>& window) {
    add(raster, window);
    return read(shape_);
  }

  Array read_stacked() {
    Shape shape = shape_;
    shape.insert(shape.begin(), requests_.size());
    return read(shape);
  }

 private:
  const Reading& reading_of(const Raster& raster) {
    const tiff::Image* key = &raster.state().image();
    if (const auto known = readings_.find(key); known != readings_.end()) return known->second;
    const auto make = wanted_ == Wanted::kValues ? reading_of_values : reading_of_validity;
    return readings_.emplace(key, make(raster, options_)).first->second;
  }

  Array output(const Shape& shape) const {
    const Device device = options_.out ? options_.out->device() : options_.device;
    check_stream(device, options_.stream);
    if (!options_.out) return Array::allocate(dtype_, shape, device);
    const Array& out = *options_.out;
    if (!options_.device.is_cpu() && options_.device != device)
      fail<Wrong>("out is on {}, not on {}", device.name(), options_.device.name());
    if (out.shape() != shape || out.dtype() != dtype_) {
      fail<Wrong>("out is {} {}, but the result is {} {}", dtype_name(out.dtype()), format_shape(out.shape()),
                  dtype_name(dtype_), format_shape(shape));
    }
    if (reinterpret_cast<uintptr_t>(out.data()) % std::min(Encoding(dtype_).block_bytes(), 8U) != 0)
      fail<Wrong>("out is not aligned as its elements");
    return out;
  }

  Array read(const Shape& shape) {
    Array result = output(shape);
    if (result.size() == 0) return result;
    const uint64_t bytes = result.nbytes() / requests_.size();
    for (size_t i = 0; i < requests_.size(); ++i) requests_[i].out = result.data() + i * bytes;
    uint64_t overflows = 0;
    if (result.device().is_cpu()) {
      overflows = raster::read_batch(requests_, {options_.threads, options_.verify, options_.poll});
    } else {
      RasterOptions options = options_;
      options.gpu_decode = options.gpu_decode && std::ranges::all_of(readings_, [](const auto& known) {
                             return dynamic_cast<const tiff::Image*>(known.second.image) != nullptr;
                           });
      result = read_to_gpu(result, requests_, options, overflows);
    }
    warn_of_overflows(overflows, dtype_, {requests_[0].image->name()}, options_.on_warning);
    return result;
  }

  const RasterOptions& options_;
  Wanted wanted_;
  std::unordered_map<const tiff::Image*, Reading> readings_;
  std::vector<raster::Request> requests_;
  Shape shape_;  // The shape of each window's result.
  DType dtype_ = DType::kU8;
};

}  // namespace

Array Raster::read(const std::optional<Window>& window, const RasterOptions& options) const {
  return Batch(options, Wanted::kValues).read_one(*this, window);
}

Array Raster::read_mask(const std::optional<Window>& window, const RasterOptions& options) const {
  return Batch(options, Wanted::kValidity).read_one(*this, window);
}

Array Raster::read_windows(std::span<const Window> windows, const RasterOptions& options) const {
  Batch batch(options, Wanted::kValues);
  batch.expect(*this);
  for (const Window& window : windows) batch.add(*this, window);
  return batch.read_stacked();
}

Array read_windows(std::span<const RasterWindow> windows, const RasterOptions& options) {
  if (windows.empty()) throw Wrong("there are no windows to read");
  Batch batch(options, Wanted::kValues);
  for (const auto& [raster, window] : windows) batch.add(raster, window);
  return batch.read_stacked();
}

}  // namespace ferry
