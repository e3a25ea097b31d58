// `show` runs the engine over one tensor, with no output. An observer turns each piece into f64 values, blanks a
// raster's invalid pixels, and feeds the statistics and the picture.
#include "tensorferry/show.h"

#include <algorithm>
#include <cmath>
#include <complex>

#include "base/bytes.h"
#include "base/fail.h"
#include "convert/job.h"
#include "formats/tiff/geo/geo.h"
#include "formats/tiff/parts.h"
#include "io/file_sink.h"
#include "io/paths.h"
#include "io/sources.h"
#include "load/memory.h"
#include "raster/sample.h"
#include "survey/canvas.h"
#include "survey/statistics.h"
#include "tensor/archive_details.h"
#include "tensor/runs.h"

namespace ferry {
namespace {

struct RasterTags {
  raster::BandNodata nodata;
  // The mask is 0 where a pixel is not valid. It has the raster's size, and either one band or one for each band.
  std::optional<Tensor> mask;
  std::optional<uint32_t> alpha_band;  // If set, `mask` is this band, and applies only to the other bands.
  survey::PreviewStyle style;
};

// Returns which of `count` rows or columns to print: all if they are few, and otherwise the first and the last three.
std::vector<uint64_t> ends_of(uint64_t count) {
  constexpr uint64_t kShown = 3;
  std::vector<uint64_t> indexes;
  for (uint64_t i = 0; i < count; ++i) {
    if (i == kShown && count > 2 * kShown + 1) i = count - kShown;
    indexes.push_back(i);
  }
  return indexes;
}

// Finds the pixels of a raster that are nodata or masked.
class Validity {
 public:
  Validity(const RasterTags& tags, const Shape& shape, DType dtype) : tags_(tags), plane_(shape[1] * shape[2]) {
    for (const std::optional<Number>& value : tags.nodata) {
      const std::optional<raster::Sample> sample = raster::nodata_sample(value, dtype);
      const bool is_wide = sample && (dtype == DType::kI64 || dtype == DType::kU64);
      nodata_.push_back({raster::nodata_bounds(value, dtype),
                         is_wide ? std::optional(load<uint64_t>(sample->bytes.data())) : std::nullopt});
    }
    if (nodata_.empty()) nodata_.push_back({{NAN, NAN}, {}});
  }

  void start(const Poll& poll) {
    if (tags_.mask) mask_.emplace(*tags_.mask, ReadContext{poll, false});
  }

  // Sets the invalid values to NaN, and returns their number. `first` is the index of `values[0]` in the tensor.
  uint64_t blank(uint64_t first, const Values& stored, std::span<double> values) const {
    uint64_t count = 0;
    for (size_t done = 0, size = 0; done < values.size(); done += size) {
      size = std::min<uint64_t>(values.size() - done, plane_ - (first + done) % plane_);
      count += blank_in_band(first + done, stored.bytes, done, values.subspan(done, size));
    }
    return count;
  }

 private:
  struct Nodata {
    std::pair<double, double> bounds;
    std::optional<uint64_t> bits;  // The exact value for 64-bit integers, which f64 would round.
  };

  // Does the work of `blank` for `values` that lie within one band. They were decoded from the elements of `stored`
  // that begin at index `start`.
  uint64_t blank_in_band(uint64_t first, const std::byte* stored, size_t start, std::span<double> values) const {
    const uint64_t band = first / plane_;
    const Nodata& nodata = nodata_[std::min<uint64_t>(band, nodata_.size() - 1)];
    const bool is_masked = mask_ && tags_.mask && band != tags_.alpha_band;
    if (!is_masked && std::isnan(nodata.bounds.first)) return 0;
    float valid[kValueStep];
    if (is_masked) mask_->read_floats(first % tags_.mask->size(), values.size(), valid);
    uint64_t count = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const bool is_nodata = nodata.bits ? load<uint64_t>(stored + (start + i) * sizeof(uint64_t)) == *nodata.bits
                                         : values[i] >= nodata.bounds.first && values[i] <= nodata.bounds.second;
      const bool is_invalid = is_nodata || (is_masked && valid[i] == 0);
      count += is_invalid ? 1U : 0U;
      values[i] = is_invalid ? NAN : values[i];
    }
    return count;
  }

  const RasterTags& tags_;
  uint64_t plane_;
  std::vector<Nodata> nodata_;
  std::optional<RunReader> mask_;
};

class Surveyor final : public Observer {
 public:
  Surveyor(Summary& summary, const std::optional<RasterTags>& raster, survey::Canvas* canvas)
      : summary_(summary), canvas_(canvas) {
    const uint64_t columns = summary.shape.empty() ? 1 : summary.shape.back();
    for (const uint64_t row : summary.corner_rows) {
      for (const uint64_t column : summary.corner_columns) corners_.push_back(row * columns + column);
    }
    if (raster) validity_.emplace(*raster, summary.shape, summary.encoding.dtype());
  }

  void start(const Poll& poll) override {
    if (validity_) validity_->start(poll);
  }

  void see(const Piece& piece) override {
    survey::Statistics statistics;
    piece.for_each_stretch(kValueStep, [&](uint64_t first, size_t count, const Values& values) {
      keep_corners(first, count, values);
      double reals[kValueStep];
      decode_reals(values, count, reals);
      const std::span<double> all(reals, count);
      const uint64_t nodata = validity_ ? validity_->blank(first, values, all) : 0;
      nodata_ += nodata;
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

  // Moves the finite values to the front and returns them. Counts the NaNs and the infinities.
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
  std::vector<uint64_t> corners_;  // The indexes of the printed values in the tensor, ascending.
  std::optional<Validity> validity_;
  OrderedSum<survey::Statistics> statistics_;
  std::atomic<uint64_t> nans_ = 0;
  std::atomic<uint64_t> infinities_ = 0;
  std::atomic<uint64_t> nodata_ = 0;
};

// Returns the bands that the file calls red, green and blue, or else its first three bands or its first band.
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

// Finds `name` among the archive's tensors, or else among the data that the file stores besides them, such as a
// raster's overviews. If `name` is a raster's image, sets `mask` to that image's validity mask, if it has one.
Tensor tensor_or_part(const Archive& archive, std::string_view name, std::optional<Tensor>& mask) {
  const bool is_listed = archive.tensors.find(name) != nullptr;
  const TensorList parts = is_listed ? TensorList() : open_other_parts(archive);
  const TensorList& tensors = parts.find(name) != nullptr ? parts : archive.tensors;
  if (const std::optional<std::string> prefix = tiff::prefix_of(name)) {
    const Tensor* stored = tensors.find(*prefix + tiff::kMaskName);
    mask = stored != nullptr ? *stored : prefix->empty() ? details_of(archive).mask : std::nullopt;
  }
  return parts.find(name) != nullptr ? *parts.find(name) : archive.at(name);
}

survey::PreviewStyle style_for(const Metadata& tags, const Tensor& tensor, const std::vector<uint32_t>& bands) {
  const uint64_t count = tensor.shape()[0];
  if (bands.size() == 2 || bands.size() > 3 || (!bands.empty() && std::ranges::max(bands) >= count))
    fail<std::invalid_argument>("--bands takes one band or three, counting from 0; the raster has {}", count);
  const std::optional<std::string> photometric = tags.get<std::string>(tiff::key::kPhotometric);
  survey::PreviewStyle style{bands.empty() ? usual_bands(tags, count) : bands};
  if (bands.empty() && count >= 4 && photometric == tiff::kPhotometricNames[tiff::kSeparated] &&
      value_of<uint16_t>(tags, tiff::key::kInkSet).value_or(1) == 1) {
    const uint32_t bits = value_of<uint32_t>(tags, tiff::key::kBits).value_or(8 * tensor.encoding().block_bytes());
    style.bands = {0, 1, 2, 3};
    style.full_ink = is_floating(tensor.encoding()) ? 1 : std::exp2(bits) - 1;
  }
  constexpr uint16_t kAlphaKinds[] = {1, 2};
  if (const auto extras = list_of<uint16_t>(tags, tiff::key::kExtraSamples);
      count > 1 && !extras.empty() && std::ranges::count(kAlphaKinds, extras.back()) != 0)
    style.alpha_band = static_cast<uint32_t>(count - 1);
  if (style.bands == std::vector<uint32_t>{0}) {
    style.color_map = list_of<uint16_t>(tags, tiff::key::kColorMap);
    style.zero_is_white = photometric == tiff::kPhotometricNames[0];
  }
  return style;
}

// Returns the nodata values, the mask and the drawing style of a raster's tensor, or nothing for any other tensor. If
// the tensor is itself a mask, the file's TIFF tags are not applied to it.
std::optional<RasterTags> raster_tags(const Archive& archive, const Tensor& tensor, const std::optional<Tensor>& mask,
                                      const std::vector<uint32_t>& bands) {
  const std::optional<std::string> prefix = tiff::prefix_of(tensor.name());
  const bool is_placed = prefix && archive.metadata.find(tiff::key::kTransform) != nullptr;
  const Shape& shape = tensor.shape();
  if (shape.size() != 3 || (!row_of(archive).is_raster && !is_placed)) return std::nullopt;
  const Metadata tags = prefix ? tiff::metadata_of_part(archive.metadata, *prefix) : Metadata();
  RasterTags raster{tiff::band_nodata_of(tags), {}, {}, style_for(tags, tensor, bands)};
  if (mask && (mask->shape() == shape || mask->shape() == Shape{1, shape[1], shape[2]})) {
    raster.mask = mask;
  } else if (const auto alpha = tiff::alpha_band_of(tags, shape[0], tensor.encoding().dtype());
             alpha && raster.nodata.empty()) {
    raster.mask = tensor.slice({{*alpha, 1}, {0, shape[1]}, {0, shape[2]}});
    raster.alpha_band = alpha;
  }
  return raster;
}

// Refuses to replace any file but a PNG, so that a mistyped --png cannot destroy data such as the source.
void check_picture_path(const std::string& path) {
  constexpr std::string_view kSignature = "\x89PNG";
  check_output_path(path);
  check_replaceable(path);
  if (!path_exists(path)) return;
  const std::shared_ptr<const Source> old = file_source(path);
  if (!kSignature.starts_with(read_string(*old, 0, std::min<uint64_t>(old->size(), kSignature.size()))))
    fail<Error>("{} is not a PNG, and will not be overwritten; choose another name", printable(path));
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
  observe({{tensor, std::make_shared<Surveyor>(summary, raster, canvas.get())}},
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
  std::optional<Tensor> mask;
  const Tensor tensor = tensor_or_part(archive, name, mask);
  return summarize(tensor, raster_tags(archive, tensor, mask, options.bands), options);
}

}  // namespace ferry
