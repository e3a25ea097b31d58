// Reads a directory's georeferencing, nodata and colour tags into metadata.
#include <cmath>

#include "base/fail.h"
#include "formats/tiff/geo/geo.h"
#include "formats/tiff/geo/keys.h"
#include "formats/tiff/geo/wkt.h"

namespace ferry::tiff {
namespace {

std::vector<uint16_t> shorts(const Directory& directory, Tag tag) {
  std::vector<uint16_t> values;
  for (const uint64_t value : directory.integers(tag)) values.push_back(static_cast<uint16_t>(value));
  return values;
}

template <class List>
void set_unless_empty(Metadata& metadata, const char* key, List list) {
  if (!list.empty()) metadata.set(key, std::move(list));
}

// A tie point is a column, a row, a depth, x, y and z. As in GDAL, a tie point with a pixel scale wins over a matrix,
// and a pixel scale always means that north is up. Tie points alone are ground control points.
void read_georef(const Directory& directory, bool pixel_is_point, Metadata& metadata) {
  const std::vector<double> scale = directory.numbers(Tag::kModelPixelScale);
  const std::vector<double> ties = directory.numbers(Tag::kModelTiepoint);
  const std::vector<double> matrix = directory.numbers(Tag::kModelTransformation);
  const double half = pixel_is_point ? 0.5 : 0;
  const auto set = [&](const Transform& t) {
    set_transform(metadata, pixel_is_point ? translated(t, -half, -half) : t);
  };
  if (scale.size() >= 2 && scale[0] != 0 && scale[1] != 0 && ties.size() >= 6) {
    const double down = -std::abs(scale[1]);
    return set({scale[0], 0, ties[3] - ties[0] * scale[0], 0, down, ties[4] - ties[1] * down});
  }
  if (matrix.size() == 16) return set({matrix[0], matrix[1], matrix[3], matrix[4], matrix[5], matrix[7]});
  std::vector<ControlPoint> points;
  for (size_t i = 0; i + 6 <= ties.size(); i += 6)
    points.push_back({ties[i + 1] + half, ties[i] + half, ties[i + 3], ties[i + 4], ties[i + 5]});
  set_gcps(metadata, points);
}

void read_nodata(const Directory& directory, const Storage& storage, Metadata& metadata) {
  const std::string text = directory.text(Tag::kGdalNodata);
  if (const std::optional<Number> number = parse_nodata(text, storage.rows.dtype)) {
    set_band_nodata(metadata, {number});
  } else if (!trimmed(text).empty()) {
    inexact(directory.parser().options(), "{}: the nodata value {} is not a number, so no pixel counts as nodata",
            printable(storage.source->name()), quote(text));
  }
}

void read_colors(const Directory& directory, const Storage& storage, Metadata& metadata) {
  const size_t code = storage.photometric == kYCbCr && storage.compression == kJpeg ? kRgb : storage.photometric;
  if (code < std::size(kPhotometricNames))
    set_unless_empty(metadata, key::kPhotometric, std::string(kPhotometricNames[code]));
  set_unless_empty(metadata, key::kExtraSamples, shorts(directory, Tag::kExtraSamples));
  set_unless_empty(metadata, key::kColorMap, shorts(directory, Tag::kColorMap));
  if (is_packed(storage.rows)) metadata.set(key::kBits, storage.rows.type.bits);
}

}  // namespace

Metadata read_metadata(const Directory& directory, const Storage& storage) {
  Metadata metadata;
  const GeoKeys keys(shorts(directory, Tag::kGeoKeyDirectory), directory.numbers(Tag::kGeoDoubleParams));
  read_georef(directory, keys.pixel_is_point(), metadata);
  if (const std::optional<uint16_t> epsg = keys.epsg()) metadata.set(key::kEpsg, uint32_t{*epsg});
  const std::string key_text = directory.text(Tag::kGeoAsciiParams);
  if (const std::string_view wkt = keys.cited_wkt(key_text); codes_of(wkt).horizontal) set_crs(metadata, wkt);
  if (keys.pixel_is_point()) metadata.set(key::kPixelIsPoint, true);
  read_nodata(directory, storage, metadata);

  const std::string xml = directory.text(Tag::kGdalMetadata);
  if (!trimmed(xml).empty() && !read_gdal_xml(xml, storage.grid.bands, metadata)) {
    inexact(directory.parser().options(),
            "{}: GDAL's metadata tag is invalid, so scales, offsets and band names may be missing",
            printable(storage.source->name()));
  }
  read_colors(directory, storage, metadata);
  set_unless_empty(metadata, key::kRpcs, directory.numbers(Tag::kRpcCoefficients));
  set_unless_empty(metadata, key::kGeoKeys, keys.directory());
  set_unless_empty(metadata, key::kGeoDoubles, keys.doubles());
  set_unless_empty(metadata, key::kGeoText, key_text);
  read_descriptive_tags(directory, metadata);
  return metadata;
}

}  // namespace ferry::tiff
