// Georeferencing and other tags, as metadata. docs/rasters.md lists the keys.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "formats/tiff/directory.h"
#include "formats/tiff/entries.h"
#include "formats/tiff/storage.h"
#include "tensor/value.h"
#include "tensorferry/metadata.h"
#include "tensorferry/raster.h"

namespace ferry::tiff {

namespace key {
inline constexpr char kTransform[] = "geo.transform";
inline constexpr char kGcps[] = "geo.gcps";
inline constexpr char kEpsg[] = "geo.epsg";
inline constexpr char kWkt[] = "geo.wkt";
inline constexpr char kPixelIsPoint[] = "geo.pixel_is_point";
inline constexpr char kNodata[] = "geo.nodata";
inline constexpr char kBandNodata[] = "geo.band_nodata";
inline constexpr char kNodataColor[] = "geo.tag.NODATA_VALUES";
inline constexpr char kBits[] = "geo.bits";
inline constexpr char kScales[] = "geo.scales";
inline constexpr char kOffsets[] = "geo.offsets";
inline constexpr char kBandNames[] = "geo.band_names";
inline constexpr char kUnits[] = "geo.units";
inline constexpr char kBandColors[] = "geo.band_colors";
inline constexpr char kPhotometric[] = "geo.photometric";
inline constexpr char kExtraSamples[] = "geo.extra_samples";
inline constexpr char kColorMap[] = "geo.colormap";
inline constexpr char kRpcs[] = "geo.rpcs";
inline constexpr char kGeoKeys[] = "geo.key_directory";
inline constexpr char kGeoDoubles[] = "geo.key_doubles";
inline constexpr char kGeoText[] = "geo.key_text";
inline constexpr char kXResolution[] = "geo.tag.TIFFTAG_XRESOLUTION";
inline constexpr char kYResolution[] = "geo.tag.TIFFTAG_YRESOLUTION";
inline constexpr char kResolutionUnit[] = "geo.tag.TIFFTAG_RESOLUTIONUNIT";
inline constexpr char kInkSet[] = "geo.tiff.ink_set";
}  // namespace key

// By their codes.
inline constexpr std::string_view kPhotometricNames[] = {
    "miniswhite", "minisblack", "rgb", "palette", "mask", "separated", "ycbcr", "", "cielab", "icclab", "itulab"};

Metadata read_metadata(const Directory& directory, const Storage& storage);

// The tags for an image of that type. Throws Error for a value that makes no sense, naming its key.
struct Description {
  Entries of_every_level;
  Entries of_the_image;
  bool is_palette = false;
  bool last_is_alpha = false;
};
Description write_metadata(const Metadata& metadata, uint32_t bands, const RowFormat& rows, const Leniency& leniency);

std::optional<Number> nodata_of(const Metadata& metadata);
// That value for all bands if there is one, and else each band's own.
raster::BandNodata band_nodata_of(const Metadata& metadata);
// Sets one key or the other, by whether the bands agree.
void set_band_nodata(Metadata& metadata, const raster::BandNodata& values);
// The value that GDAL makes of a nodata text for pixels of that dtype. Empty if it is not a number.
std::optional<Number> parse_nodata(std::string_view text, DType dtype);
// The value of each band in a pixel that is not valid. Empty if the image has no such colour.
std::vector<Number> nodata_color_of(const Metadata& metadata, uint32_t bands);
// The band that masks the others. GDAL heeds only the last of two or four, in u8 or u16.
std::optional<uint32_t> alpha_band_of(const Metadata& metadata, uint64_t bands, DType dtype);

// Replaces the coordinate system with one that is given as WKT or as "EPSG:n".
void set_system(Metadata& metadata, std::string_view text);
std::optional<Transform> transform_of(const Metadata& metadata);
std::vector<ControlPoint> gcps_of(const Metadata& metadata);
void set_transform(Metadata& metadata, const Transform& transform);
void set_gcps(Metadata& metadata, std::span<const ControlPoint> points);

// The metadata of an overview whose pixels are so many times as large as those of the image.
Metadata reduced(Metadata metadata, double down, double across);
// The same transform, for an image that starts at that place in the old one's pixels.
Transform moved(const Transform& transform, double rows, double columns);
// The same ground, in pixels so many times as large.
Transform stretched(const Transform& transform, double down, double across);

}  // namespace ferry::tiff
