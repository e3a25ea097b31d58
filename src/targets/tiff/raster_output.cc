// A cast can change which pixels are nodata: a valid pixel may round to the nodata value, or the nodata value may
// overflow. So a narrowing cast is first tried on every pixel. If validity would change, nodata becomes NaN.
#include "targets/tiff/raster_output.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <map>

#include "base/bytes.h"
#include "encodings/transcode.h"
#include "formats/tiff/geo/geo.h"
#include "formats/tiff/geo/keys.h"
#include "formats/tiff/image.h"
#include "formats/tiff/parts.h"
#include "load/memory.h"
#include "raster/image_tensor.h"
#include "raster/sample.h"
#include "tensor/data.h"
#include "tensor/views.h"
#include "transform/metadata_edits.h"

namespace ferry {
namespace {

using raster::BandNodata;

// Returns the images among the tensors, each with the prefix that its name had in the source, such as "page.1.".
std::vector<std::pair<OutputTensor*, std::string>> images_in(OutputContents& output) {
  std::vector<std::pair<OutputTensor*, std::string>> images;
  for (OutputTensor& tensor : output.tensors) {
    if (tiff::is_mask_name(tensor.name())) continue;
    const auto* image = dynamic_cast<const tiff::Image*>(raster::image_of(tensor.source));
    const std::optional<std::string> part = image != nullptr ? image->part() : tiff::prefix_of(tensor.name());
    if (part || output.tensors.size() <= 2) images.emplace_back(&tensor, part.value_or(""));
  }
  return images;
}

// Tells whether a value of a band is nodata.
class Matcher {
 public:
  Matcher(const BandNodata& nodata, DType dtype) {
    for (const std::optional<Number>& value : nodata) {
      const auto [low, high] = raster::nodata_bounds(value, dtype);
      bands_.push_back({low, high, value && std::isnan(raster::as_double(*value))});
    }
  }

  bool operator()(uint64_t band, double value) const {
    const Band& own = bands_[std::min<uint64_t>(band, bands_.size() - 1)];
    return (value >= own.low && value <= own.high) || (own.is_nan && std::isnan(value));
  }

 private:
  struct Band {
    double low;
    double high;
    bool is_nan;
  };

  std::vector<Band> bands_;
};

uint64_t plane_size(const Shape& shape) {
  return std::max<uint64_t>(shape.size() == 3 ? shape[1] * shape[2] : element_count(shape), 1);
}

struct Findings {
  std::atomic<bool> changes_validity = false;
  std::atomic<bool> has_valid_nan = false;
};

// Casts every pixel, and notes whether any would change between valid and nodata.
class CastTrial final : public Observer {
 public:
  CastTrial(const OutputTensor& image, const BandNodata& before, const BandNodata& after, Findings& findings)
      : to_(image.encoding.dtype()),
        plane_(plane_size(image.source.shape())),
        before_(before, image.source.encoding().dtype()),
        after_(after, to_),
        findings_(findings) {}

  void see(const Piece& piece) override {
    piece.for_each_stretch(kValueStep, [&](uint64_t first, size_t count, const Values& values) {
      double exact[kValueStep];
      double rounded[kValueStep];
      alignas(double) std::byte cast[kValueStep * sizeof(double)];
      values.decode(count, DType::kF64, exact);
      transcode(values.encoding, values.bytes, count, to_, cast);
      transcode(to_, cast, count, DType::kF64, reinterpret_cast<std::byte*>(rounded));
      for (size_t i = 0; i < count;) {
        const uint64_t band = (first + i) / plane_;
        for (const uint64_t end = std::min<uint64_t>(count, (band + 1) * plane_ - first); i < end; ++i) {
          const bool is_nodata = before_(band, exact[i]);
          if (is_nodata != after_(band, rounded[i]) ||
              (is_nodata && std::isfinite(exact[i]) && !std::isfinite(rounded[i])))
            findings_.changes_validity = true;
          if (!is_nodata && std::isnan(exact[i])) findings_.has_valid_nan = true;
        }
      }
    });
  }

 private:
  DType to_;
  uint64_t plane_;
  Matcher before_;
  Matcher after_;
  Findings& findings_;
};

// Returns a view of the image with NaN in place of nodata.
Tensor with_nan(const Tensor& image, const BandNodata& nodata) {
  const DType dtype = image.encoding().dtype();
  const size_t width = image.encoding().block_bytes();
  const raster::Sample nan = raster::sample_of(double{NAN}, dtype).value_or(raster::Sample());
  auto derive = [=, is_nodata = Matcher(nodata, dtype)](const Box& box, std::span<const std::byte> in,
                                                        std::span<std::byte> out) {
    std::ranges::copy(in, out.begin());
    const uint64_t plane = plane_size(box.shape);
    const uint64_t first_band = box.shape.size() == 3 ? box.start[0] : 0;
    double values[kValueStep];
    for (size_t done = 0, count = 0; done < in.size() / width; done += count) {
      count = std::min<uint64_t>(kValueStep, plane - done % plane);
      transcode(dtype, &in[done * width], count, DType::kF64, reinterpret_cast<std::byte*>(values));
      const uint64_t band = first_band + done / plane;
      for (size_t i = 0; i < count; ++i) {
        if (is_nodata(band, values[i])) std::copy_n(nan.bytes.data(), width, &out[(done + i) * width]);
      }
    }
  };
  return {image.name(), derived_view(image.data(), dtype, std::move(derive))};
}

// Returns the nodata after the cast, and replaces the images' nodata pixels with NaN if that is needed. All `images`
// have the nodata `before`, and are cast to one dtype.
BandNodata cast_nodata(const std::vector<OutputTensor*>& images, const BandNodata& before, const TypeOptions& options) {
  const DType to = images[0]->encoding.dtype();
  BandNodata after = before;
  bool overflows = false;
  for (std::optional<Number>& value : after) {
    overflows = overflows || (value && !raster::sample_of(*value, to));
    if (value) value = raster::nodata_for(*value, to);
  }
  const bool all_nan =
      std::ranges::all_of(before, [](const auto& value) { return value && std::isnan(raster::as_double(*value)); });
  Findings findings;
  std::vector<Observed> trials;
  for (const OutputTensor* image : images) {
    const bool widens = image->encoding.block_bytes() > image->source.encoding().block_bytes();
    if (!widens && !all_nan)
      trials.emplace_back(image->source, std::make_shared<CastTrial>(*image, before, after, findings));
  }
  if (trials.empty()) return after;
  observe(trials, {options.threads, {}, [&](const Progress& now) {
                     if (options.on_progress) options.on_progress({0, now.total});
                   }});
  if (!findings.changes_validity && (!overflows || findings.has_valid_nan)) return after;
  if (findings.has_valid_nan) {
    inexact(options,
            "in {}, nodata cannot be told from valid pixels, so it becomes NaN, and the image's own NaNs become nodata "
            "with it; choose a wider --dtype",
            dtype_name(to));
  }
  for (OutputTensor* image : images) image->source = with_nan(image->source, before);
  return {double{NAN}};
}

// Whether a cast changes which pixels have the colour that marks them as not valid.
bool cast_changes_color_key(const OutputTensor& image, const std::vector<Number>& before,
                            const std::vector<Number>& after, const TypeOptions& options) {
  constexpr uint64_t kSlabValues = 4 << 20;
  const Shape& shape = image.source.shape();
  const uint64_t bands = before.size();
  const uint64_t height = shape[shape.size() - 2];
  const uint64_t width = shape.back();
  const uint64_t columns = std::min(width, ceil_div(kSlabValues, bands));
  const uint64_t rows = ceil_div(kSlabValues, bands * columns);
  const DType from = image.source.encoding().dtype();
  const DType to = image.encoding.dtype();
  const Poll poll = [&] {
    if (options.on_progress) options.on_progress({0, image.source.nbytes()});
  };
  const std::unique_ptr<TensorReader> reader = image.source.data()->open({poll, false});
  const auto is_color = [](const std::vector<std::byte>& values, DType dtype, const std::vector<Number>& color) {
    const size_t size = Encoding(dtype).block_bytes();
    const size_t pixels = values.size() / size / color.size();
    std::vector<bool> matches(pixels, true);
    for (size_t band = 0; band < color.size(); ++band) {
      const std::optional<raster::Sample> key = raster::nodata_sample(color[band], dtype);
      for (size_t i = 0; i < pixels; ++i)
        matches[i] =
            matches[i] && key && std::memcmp(&values[(band * pixels + i) * size], key->bytes.data(), size) == 0;
    }
    return matches;
  };
  for (uint64_t row = 0; row < height; row += rows) {
    for (uint64_t column = 0; column < width; column += columns) {
      poll();
      const Box box = raster::image_box(shape, {0, bands}, {row, std::min(row + rows, height)},
                                        {column, std::min(column + columns, width)});
      const uint64_t count = element_count(box.shape);
      std::vector<std::byte> stored(image.source.encoding().nbytes(count));
      std::vector<std::byte> cast(image.encoding.nbytes(count));
      reader->read(box, stored);
      transcode(from, stored.data(), count, to, cast.data());
      if (is_color(stored, from, before) != is_color(cast, to, after)) return true;
    }
  }
  return false;
}

// Casts NODATA_VALUES, the colour that marks a pixel as not valid, to the images' new dtype. Calls `inexact` if it
// would then mark other pixels. All `images` share the metadata whose keys start with `prefix`.
void cast_color_key(const std::vector<OutputTensor*>& images, const std::string& prefix, Metadata& metadata,
                    const TypeOptions& options) {
  const Value* value = metadata.find(prefix + tiff::key::kNodataColor);
  if (value == nullptr) return;
  Metadata own;
  own.set(tiff::key::kNodataColor, *value);
  for (const OutputTensor* image : images) {
    const Shape& shape = image->source.shape();
    if ((shape.size() != 2 && shape.size() != 3) || image->source.size() == 0) continue;
    const std::vector<Number> before =
        tiff::nodata_color_of(own, static_cast<uint32_t>(shape.size() == 3 ? shape[0] : 1));
    if (before.empty()) continue;
    const DType to = image->encoding.dtype();
    std::vector<Number> after;
    std::string text;
    for (const Number& number : before) {
      after.push_back(raster::nodata_for(raster::nodata_for(number, image->source.encoding().dtype()), to));
      text += (text.empty() ? "" : " ") + raster::format_number(after.back());
    }
    const bool widens = image->encoding.block_bytes() > image->source.encoding().block_bytes();
    if (!widens && cast_changes_color_key(*image, before, after, options)) {
      inexact(options, "in {}, the colour of NODATA_VALUES would mark other pixels than before; choose a wider --dtype",
              dtype_name(to));
    }
    metadata.set(prefix + tiff::key::kNodataColor, std::move(text));
  }
}

}  // namespace

void describe_chosen_image(OutputContents& output, bool is_alone, std::span<const MetadataEdit> edits) {
  const auto images = images_in(output);
  if (images.size() == 1 && (is_alone || !images[0].second.empty())) {
    output.metadata = tiff::metadata_of_part(output.metadata, images[0].second);
    apply_edits(output.metadata, edits);
  }
  // An EPSG code or a WKT from the user replaces the source's coordinate system. That holds even if the source's
  // GeoKeys state the same code, but override some of its parameters.
  Metadata& metadata = output.metadata;
  const bool gives_code = is_edited(edits, tiff::key::kEpsg);
  if (gives_code != is_edited(edits, tiff::key::kWkt) && metadata.contains(tiff::key::kWkt) &&
      metadata.contains(tiff::key::kEpsg))
    metadata.erase(gives_code ? tiff::key::kWkt : tiff::key::kEpsg);
  if (gives_code && !is_edited(edits, tiff::key::kGeoKeys)) {
    const tiff::GeoKeys keys = tiff::geo_keys_of(metadata);
    if (keys.epsg() == keys.stated_code()) return;
    for (const char* key : {tiff::key::kGeoKeys, tiff::key::kGeoDoubles, tiff::key::kGeoText}) metadata.erase(key);
  }
}

void keep_nodata_apart(OutputContents& output, const TypeOptions& options) {
  if (!options.dtype || !is_floating(*options.dtype)) return;
  std::map<std::string, std::vector<OutputTensor*>> by_keys;
  for (const auto& [image, part] : images_in(output)) {
    const Encoding from = image->source.encoding();
    if (image->encoding == *options.dtype && from != image->encoding && !from.is_quantized())
      by_keys[tiff::key_prefix(output.metadata, part)].push_back(image);
  }
  for (const auto& [prefix, images] : by_keys) {
    cast_color_key(images, prefix, output.metadata, options);
    Metadata own;
    constexpr const char* kKeys[] = {tiff::key::kNodata, tiff::key::kBandNodata};
    for (const char* key : kKeys) {
      if (const Value* value = output.metadata.find(prefix + key)) own.set(key, *value);
    }
    const BandNodata nodata = tiff::band_nodata_of(own);
    if (nodata.empty()) continue;
    tiff::set_band_nodata(own, cast_nodata(images, nodata, options));
    for (const char* key : kKeys) {
      const Value* value = own.find(key);
      value != nullptr ? output.metadata.set(prefix + key, *value) : output.metadata.erase(prefix + key);
    }
  }
}

}  // namespace ferry
