// Turns metadata into the georeferencing, nodata and colour tags of a GeoTIFF.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.h"
#include "formats/tiff/geo/geo.h"
#include "formats/tiff/geo/keys.h"
#include "formats/tiff/geo/wkt.h"
#include "raster/sample.h"

namespace ferry::tiff {
namespace {

constexpr std::string_view kKeysWithTags[] = {
    key::kTransform,   key::kGcps,         key::kEpsg,     key::kPixelIsPoint, key::kNodata,
    key::kPhotometric, key::kExtraSamples, key::kColorMap, key::kRpcs,         key::kGeoKeys,
    key::kGeoDoubles,  key::kGeoText,      key::kWkt,      key::kBandNodata,   key::kBits,
};

template <class T>
void add_numbers(Entries& entries, Tag tag, const std::vector<T>& values) {
  if (!values.empty()) entries[tag] = entry_of(values);
}

// Returns the GeoKeys for a CRS that is given as text. If the text's EPSG code is verified (see CrsCodes), only the
// code is written. Otherwise the WKT goes into a citation key, from which GDAL and ArcGIS read it.
GeoKeys keys_for_text(const std::string& text, Entries& entries, const Leniency& leniency) {
  constexpr size_t kLongestCitation = 2399;  // GDAL reads no more.
  const CrsCodes codes = codes_of(text);
  if (codes.horizontal && codes.are_verified) return GeoKeys::for_epsg(*codes.horizontal, codes.vertical);
  const std::string citation = fmt::format("{}{}|", kEsriPeString, compact_wkt(text));
  if (wkt_name(text).empty() || citation.size() > kLongestCitation) {
    inexact(leniency,
            "a GeoTIFF cannot hold the coordinate system {}, so the output has none; give its code with --metadata "
            "geo.epsg=N",
            quote(text));
    return GeoKeys();
  }
  entries[Tag::kGeoAsciiParams] = text_entry(citation);
  return GeoKeys::for_citation(static_cast<uint16_t>(citation.size()), codes.is_compound);
}

// Writes the CRS from "geo.wkt", or else from the source's GeoKeys in "geo.key_directory". If "geo.epsg" contradicts
// that CRS, the code in "geo.epsg" is written instead.
GeoKeys write_crs(const Metadata& metadata, Entries& entries, const Leniency& leniency) {
  GeoKeys keys = geo_keys_of(metadata);
  const bool is_point = value_of<bool>(metadata, key::kPixelIsPoint).value_or(keys.pixel_is_point());
  const std::optional<uint32_t> epsg = value_of<uint32_t>(metadata, key::kEpsg);
  if (epsg && (*epsg == 0 || *epsg >= GeoKeys::kUserDefined))
    fail<FormatError>("metadata key {} is {}; GeoTIFF holds codes from 1 to 32766", quote(key::kEpsg), *epsg);
  const std::optional<std::string> text = metadata.get<std::string>(key::kGeoText);
  const std::optional<std::string> wkt = metadata.get<std::string>(key::kWkt);
  const bool wkt_holds = wkt && (!epsg || epsg == codes_of(*wkt).horizontal ||
                                 is_esri_spelling(*wkt, static_cast<uint16_t>(*epsg), text.value_or("")));
  if (wkt_holds && *wkt != keys.cited_wkt(text.value_or(""))) {
    keys = keys_for_text(*wkt, entries, leniency);
  } else if (!wkt_holds && epsg && epsg != keys.epsg() && epsg != keys.stated_code()) {
    keys = GeoKeys::for_epsg(static_cast<uint16_t>(*epsg));
  } else {
    add_numbers(entries, Tag::kGeoDoubleParams, keys.doubles());
    if (text) entries[Tag::kGeoAsciiParams] = text_entry(*text);
  }
  keys.set_pixel_is_point(is_point);
  add_numbers(entries, Tag::kGeoKeyDirectory, keys.directory());
  return keys;
}

void write_georef(const Metadata& metadata, bool pixel_is_point, Entries& entries) {
  const double half = pixel_is_point ? 0.5 : 0;
  std::vector<double> ties;
  for (const ControlPoint& p : gcps_of(metadata))
    ties.insert(ties.end(), {p.column - half, p.row - half, 0, p.x, p.y, p.z});
  if (const std::optional<Transform> transform = transform_of(metadata)) {
    if (!ties.empty())
      fail<FormatError>("a GeoTIFF holds {} or {}, and the metadata has both", quote(key::kTransform),
                        quote(key::kGcps));
    const Transform t = pixel_is_point ? translated(*transform, half, half) : *transform;
    if (!std::ranges::all_of(std::array{t.a, t.b, t.c, t.d, t.e, t.f}, [](double n) { return std::isfinite(n); }))
      fail<FormatError>("metadata key {} holds a NaN or an infinity", quote(key::kTransform));
    if (t.b == 0 && t.d == 0 && t.a > 0 && t.e < 0) {
      add_numbers<double>(entries, Tag::kModelPixelScale, {t.a, -t.e, 0});
      ties = {0, 0, 0, t.c, t.f, 0};
    } else {
      add_numbers<double>(entries, Tag::kModelTransformation,
                          {t.a, t.b, 0, t.c, t.d, t.e, 0, t.f, 0, 0, 0, 0, 0, 0, 0, 1});
    }
  }
  add_numbers(entries, Tag::kModelTiepoint, ties);
  add_numbers(entries, Tag::kRpcCoefficients, list_of<double>(metadata, key::kRpcs));
}

// Pads or cuts a colour map to one colour for every value that a sample can hold. A map has all reds, then all greens,
// then all blues. Returns nothing if TIFF allows no palette for the sample type.
std::vector<uint16_t> full_color_map(const std::vector<uint16_t>& map, SampleType type) {
  if (map.empty() || map.size() % 3 != 0 || type.format != kUnsigned || type.bits > 16) return {};
  const size_t colors = size_t{1} << type.bits;
  std::vector<uint16_t> full(3 * colors);
  for (size_t i = 0; i < 3; ++i)
    std::copy_n(&map[i * map.size() / 3], std::min(map.size() / 3, colors), &full[i * colors]);
  return full;
}

uint32_t color_bands(size_t photometric) {
  return photometric == kSeparated ? 4 : photometric == kRgb || photometric > kSeparated ? 3 : 1;
}

// The metadata keys that the output does not get.
struct LeftOut {
  std::vector<std::string> descriptive;  // The pixels mean the same without these.
  std::vector<std::string> essential;    // These may affect georeferencing, nodata or colours.

  void add(std::string key, bool is_essential) { (is_essential ? essential : descriptive).push_back(std::move(key)); }
};

// Whether a key only describes the image, so that dropping it needs just a warning. An unknown key does not count,
// since it may be a misspelling of one that matters, such as "geo.nodata".
bool is_descriptive(std::string_view key) {
  constexpr std::string_view kPrefixes[] = {"geo.band.", "geo.domain.", "geo.tiff.", "geo.exif.", "geo.gps."};
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return key.starts_with(prefix); });
}

void write_colors(const Metadata& metadata, uint32_t bands, const RowFormat& rows, MetadataTags& tags,
                  LeftOut& left_out) {
  const std::vector<uint16_t> map = full_color_map(list_of<uint16_t>(metadata, key::kColorMap), rows.type);
  const std::optional<std::string> given = metadata.get<std::string>(key::kPhotometric);
  size_t code = !map.empty() ? kPalette : bands == 3 && rows.dtype == DType::kU8 ? kRgb : kMinIsBlack;
  if (given) code = static_cast<size_t>(std::ranges::find(kPhotometricNames, lower_case(*given)) - kPhotometricNames);
  const bool is_unknown = code == std::size(kPhotometricNames) || kPhotometricNames[code].empty();
  if (is_unknown || code == kMask || color_bands(code) > bands || (code == kPalette && map.empty())) {
    left_out.add(key::kPhotometric, is_unknown);
    code = kMinIsBlack;
  }
  Entries& entries = tags.of_every_level;
  entries[Tag::kPhotometric] = short_entry(code);
  if (code == kYCbCr) entries[Tag::kYCbCrSubsampling] = short_entry(1, 2);
  tags.is_palette = !map.empty() && color_bands(code) == 1;  // GDAL uses the same rule.
  if (tags.is_palette) add_numbers(entries, Tag::kColorMap, map);
  if (!tags.is_palette && metadata.contains(key::kColorMap)) left_out.add(key::kColorMap, color_bands(code) == 1);

  std::vector<uint16_t> extra = list_of<uint16_t>(metadata, key::kExtraSamples);
  if (extra.size() != bands - color_bands(code) || std::ranges::any_of(extra, [](uint16_t kind) { return kind > 2; })) {
    if (std::ranges::count(extra, 0) != std::ssize(extra)) left_out.add(key::kExtraSamples, bands > color_bands(code));
    extra.assign(bands - color_bands(code), 0);
  }
  add_numbers(entries, Tag::kExtraSamples, extra);
  tags.last_is_alpha = (!extra.empty() && extra.back() != 0) || alpha_band_of(metadata, bands, rows.dtype);
}

}  // namespace

MetadataTags write_metadata(const Metadata& metadata, uint32_t bands, const RowFormat& rows, const Leniency& leniency) {
  MetadataTags tags;
  LeftOut left_out;
  write_colors(metadata, bands, rows, tags, left_out);
  if (const std::optional<Number> nodata = nodata_of(metadata)) {
    tags.of_every_level[Tag::kGdalNodata] = text_entry(raster::format_number(raster::nodata_for(*nodata, rows.dtype)));
    if (!raster::nodata_sample(nodata, rows.dtype)) {
      warn(leniency.on_warning, "{} cannot hold the nodata value {}, so it matches no pixel", dtype_name(rows.dtype),
           raster::format_number(*nodata));
    }
  } else if (metadata.find(key::kBandNodata) != nullptr) {
    inexact(leniency,
            "the bands differ in their nodata, and a GeoTIFF holds one value for all, so the output has none; choose "
            "one with --metadata geo.nodata=N");
  }

  Entries& entries = tags.of_the_image;
  write_georef(metadata, write_crs(metadata, entries, leniency).pixel_is_point(), entries);
  const Metadata rest = write_descriptive_tags(metadata, bands, rows.type.bits, entries);
  if (const std::string xml = write_gdal_xml(rest, bands); !xml.empty()) entries[Tag::kGdalMetadata] = text_entry(xml);

  for (const auto& [key, value] : rest) {
    if (std::ranges::count(kKeysWithTags, key) == 0 && !is_gdal_xml_key(key, bands))
      left_out.add(key, !is_descriptive(key));
  }
  if (!left_out.essential.empty()) {
    inexact(leniency, "this metadata is unknown, or does not fit the image, and is left out: {}; correct or remove it",
            quote_some(left_out.essential));
  }
  if (!left_out.descriptive.empty())
    warn(leniency.on_warning, "these tags do not fit the image, and are left out: {}",
         quote_some(left_out.descriptive));
  return tags;
}

}  // namespace ferry::tiff
