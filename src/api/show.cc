#include "tensorferry/show.h"

#include <algorithm>
#include <cmath>
#include <complex>

#include "api/conversion.h"
#include "api/memory.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "formats/tiff/geo.h"
#include "formats/tiff/tiff.h"
#include "io/file_sink.h"
#include "io/paths.h"
#include "io/sources.h"
#include "raster/sample.h"
#include "survey/canvas.h"
#include "survey/statistics.h"
#include "tensor/archive_details.h"

namespace ferry {
namespace {

struct RasterTags {
  std::optional<Number> nodata;
  survey::PreviewStyle style;
};

// All of them, or the first and the last three.
std::vector<uint64_t> ends_of(uint64_t count) {
  constexpr uint64_t kShown = 3;
  std::vector<uint64_t> indexes;
  for (uint64_t i = 0; i < count; ++i) {
    if (i == kShown && count > 2 * kShown + 1) i = count - kShown;
    indexes.push_back(i);
  }
  return indexes;
}

class Surveyor final : public Observer {
 public:
  Surveyor(Summary& summary, const std::optional<Number>& nodata, survey::Canvas* canvas)
      : summary_(summary), canvas_(canvas) {
    const uint64_t columns = summary.shape.empty() ? 1 : summary.shape.back();
    for (const uint64_t row : summary.corner_rows) {
      for (const uint64_t column : summary.corner_columns) corners_.push_back(row * columns + column);
    }
    const DType dtype = summary.encoding.dtype();
    if (const auto range = is_complex(dtype) ? std::nullopt : raster::nodata_range(nodata, dtype)) {
      const DType held = dtype == DType::kF16 ? DType::kF32 : dtype;
      Values{held, range->low.bytes.data()}.decode(1, DType::kF64, &nodata_low_);
      Values{held, range->high.bytes.data()}.decode(1, DType::kF64, &nodata_high_);
      if (dtype == DType::kI64 || dtype == DType::kU64) nodata_bits_ = load<uint64_t>(range->low.bytes.data());
    }
  }

  void see(const Piece& piece) override {
    survey::Statistics statistics;
    piece.for_each_stretch(kValueStep, [&](uint64_t first, size_t count, const Values& values) {
      keep_corners(first, count, values);
      double reals[kValueStep];
      decode_reals(values, count, reals);
      const std::span<double> all(reals, count);
      const uint64_t nodata = blank_nodata(values, all);
      if (canvas_ != nullptr) canvas_->add(first, all);
      const bool are_integers = !is_floating(values.encoding) && !is_complex(values.encoding);
      statistics += survey::Statistics(keep_finite(all, nodata), are_integers);
    });
    statistics_.add(piece.number, statistics);
  }

  void finish(const Poll& /*poll*/) override {
    statistics_.total().report(summary_);
    summary_.nans = nans_;
    summary_.infinities = infinities_;
    summary_.nodata = nodata_;
  }

 private:
  static void decode_reals(const Values& values, size_t count, double* out) {
    if (!is_complex(values.encoding)) return values.decode(count, DType::kF64, out);
    std::vector<std::complex<double>> numbers(count);
    values.decode(count, DType::kC128, numbers.data());
    std::ranges::transform(numbers, out, [](std::complex<double> z) {
      return std::isnan(z.real()) || std::isnan(z.imag()) ? NAN : std::abs(z);
    });
  }

  void keep_corners(uint64_t first, size_t count, const Values& values) const {
    auto corner = std::ranges::lower_bound(corners_, first);
    if (corner == corners_.end() || *corner >= first + count) return;
    const Array wide = Array::allocate(summary_.corners.dtype(), {count});
    values.decode(count, wide.dtype(), wide.data());
    const size_t size = wide.nbytes() / count;
    for (; corner != corners_.end() && *corner < first + count; ++corner) {
      std::copy_n(wide.data() + (*corner - first) * size, size,
                  summary_.corners.data() + static_cast<size_t>(corner - corners_.begin()) * size);
    }
  }

  // Turns them to NaN, and returns how many they are.
  uint64_t blank_nodata(const Values& stored, std::span<double> values) {
    if (std::isnan(nodata_low_)) return 0;
    uint64_t count = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const bool is_nodata = nodata_bits_ ? load<uint64_t>(stored.bytes + i * sizeof(uint64_t)) == *nodata_bits_
                                          : values[i] >= nodata_low_ && values[i] <= nodata_high_;
      count += is_nodata ? 1U : 0U;
      values[i] = is_nodata ? NAN : values[i];
    }
    nodata_ += count;
    return count;
  }

  // Moves them to the front, and counts the others.
  std::span<const double> keep_finite(std::span<double> values, uint64_t nodata) {
    const auto is_finite = [](double value) { return std::isfinite(value); };
    auto kept = static_cast<size_t>(std::ranges::find_if_not(values, is_finite) - values.begin());
    uint64_t nans = 0;
    for (const double value : values.subspan(kept)) {
      values[kept] = value;
      kept += std::isfinite(value) ? 1U : 0U;
      nans += std::isnan(value) ? 1U : 0U;
    }
    if (kept != values.size()) {
      nans_ += nans - nodata;
      infinities_ += values.size() - kept - nans;
    }
    return values.first(kept);
  }

  Summary& summary_;
  survey::Canvas* canvas_;
  std::vector<uint64_t> corners_;  // Their indexes in the tensor, ascending.
  double nodata_low_ = NAN;
  double nodata_high_ = NAN;
  std::optional<uint64_t> nodata_bits_;  // For the integers that f64 would round.
  OrderedSum<survey::Statistics> statistics_;
  std::atomic<uint64_t> nans_ = 0;
  std::atomic<uint64_t> infinities_ = 0;
  std::atomic<uint64_t> nodata_ = 0;
};

// Those that the file calls red, green and blue, or else its first.
std::vector<uint32_t> usual_bands(const Metadata& tags, uint64_t count) {
  const auto colors = list_of<std::string>(tags, tiff::key::kBandColors);
  std::vector<uint32_t> bands;
  for (const std::string_view color : {"red", "green", "blue"}) {
    const auto band = static_cast<uint32_t>(std::ranges::find(colors, color, lower_case) - colors.begin());
    if (band < std::min<uint64_t>(colors.size(), count)) bands.push_back(band);
  }
  if (bands.size() == 3) return bands;
  return count < 3 ? std::vector<uint32_t>{0} : std::vector<uint32_t>{0, 1, 2};
}

// Empty unless the tensor is a raster's. The tags are those of the first page, and not of masks.
std::optional<RasterTags> raster_tags(const Archive& archive, const Tensor& tensor,
                                      const std::vector<uint32_t>& bands) {
  const std::string& name = tensor.name();
  const bool is_image = name == tiff::kImageName;
  const bool is_placed = is_image && archive.metadata.find(tiff::key::kTransform) != nullptr;
  if (tensor.shape().size() != 3 || (archive.format != tiff::kFormat.name && !is_placed)) return std::nullopt;
  const Metadata none;
  const Metadata& tags = is_image || (name.starts_with(tiff::kOverviewPrefix) && name.ends_with(tiff::kImageName))
                             ? archive.metadata
                             : none;

  const uint64_t count = tensor.shape()[0];
  if (bands.size() == 2 || bands.size() > 3 || (!bands.empty() && std::ranges::max(bands) >= count))
    fail<std::invalid_argument>("--bands takes one band or three, counting from 0; the raster has {}", count);
  survey::PreviewStyle style{bands.empty() ? usual_bands(tags, count) : bands};
  constexpr uint16_t kAlphaKinds[] = {1, 2};
  if (const auto extras = list_of<uint16_t>(tags, tiff::key::kExtraSamples);
      count > 1 && !extras.empty() && std::ranges::count(kAlphaKinds, extras.back()) != 0)
    style.alpha_band = static_cast<uint32_t>(count - 1);
  if (style.bands == std::vector<uint32_t>{0}) {
    style.color_map = list_of<uint16_t>(tags, tiff::key::kColorMap);
    style.zero_is_white = tags.get<std::string>(tiff::key::kPhotometric) == tiff::kPhotometricNames[0];
  }
  const std::optional<Tensor>& mask = details_of(archive).mask;
  if (is_image && mask && std::ranges::equal(std::span(mask->shape()).last(2), std::span(tensor.shape()).last(2)))
    style.mask = mask;
  return RasterTags{tiff::nodata_of(tags), std::move(style)};
}

// A slip of the hand must not cost a file of data, least of all the source.
void check_picture_path(const std::string& path) {
  constexpr std::string_view kSignature = "\x89PNG";
  check_output_path(path);
  check_replaceable(path);
  if (!path_exists(path)) return;
  const std::shared_ptr<const Source> old = file_source(path);
  if (!kSignature.starts_with(read_string(*old, 0, std::min<uint64_t>(old->size(), kSignature.size()))))
    fail<Error>("{} is not a PNG, and will not be overwritten; choose another name", printable(path));
}

Tensor tensor_or_part(const Archive& archive, std::string_view name) {
  if (const Tensor* tensor = archive.tensors.find(name)) return *tensor;
  const TensorList parts = open_other_parts(archive);
  const Tensor* part = parts.find(name);
  return part != nullptr ? *part : archive.at(name);
}

void write_file(const std::string& path, std::span<const std::byte> bytes) {
  FileSink file(path, {});
  file.write(0, bytes);
  file.flush();
  file.commit();
}

Summary summarize(const Tensor& tensor, const std::optional<RasterTags>& raster, const ShowOptions& options) {
  if (!raster && !options.bands.empty())
    fail<std::invalid_argument>("--bands is for a raster, and {} is not one", quote(tensor.name()));
  if (!options.png.empty()) check_picture_path(options.png);
  check_decodable(tensor);
  std::unique_ptr<survey::Canvas> canvas;
  if (tensor.size() == 0 && !options.png.empty()) fail<Error>("tensor {} has no values to draw", quote(tensor.name()));
  if (tensor.size() != 0 && (options.picture || !options.png.empty()))
    canvas = raster ? survey::preview(tensor.shape(), raster->style) : survey::heat_map(tensor.shape());

  const uint64_t columns = tensor.size() == 0 ? 0 : tensor.shape().empty() ? 1 : tensor.shape().back();
  std::vector<uint64_t> corner_rows = ends_of(columns == 0 ? 0 : tensor.size() / columns);
  std::vector<uint64_t> corner_columns = ends_of(columns);
  Array corners = Array::allocate(widest_dtype(tensor.encoding()), {corner_rows.size(), corner_columns.size()});
  Summary summary{tensor.name(),      tensor.shape(),         tensor.encoding(),
                  std::move(corners), std::move(corner_rows), std::move(corner_columns)};
  observe({{tensor, std::make_shared<Surveyor>(summary, raster ? raster->nodata : std::nullopt, canvas.get())}},
          {options.threads, options.on_warning, options.on_progress});
  if (canvas) {
    survey::Picture picture = canvas->draw();
    summary.png = encode_png(picture.pixels, picture.width);
    summary.legend = std::move(picture.legend);
  }
  if (!options.png.empty()) write_file(options.png, summary.png);
  return summary;
}

}  // namespace

Summary show(const Tensor& tensor, const ShowOptions& options) { return summarize(tensor, std::nullopt, options); }

Summary show(const Archive& archive, std::string_view name, const ShowOptions& options) {
  const Tensor tensor = tensor_or_part(archive, name);
  return summarize(tensor, raster_tags(archive, tensor, options.bands), options);
}

}  // namespace ferry
