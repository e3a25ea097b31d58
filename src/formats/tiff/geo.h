// Georeferencing and other tags, as metadata. docs/rasters.md lists the keys.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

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
inline constexpr char kPixelIsPoint[] = "geo.pixel_is_point";
inline constexpr char kNodata[] = "geo.nodata";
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
Description write_metadata(const Metadata& metadata, uint32_t bands, DType dtype, const WarningHandler& on_warning);

std::optional<Number> nodata_of(const Metadata& metadata);
// Makes it what a cast to that floating dtype makes of the pixels that have it.
void cast_nodata(Metadata& metadata, DType to);
std::optional<Transform> transform_of(const Metadata& metadata);
std::vector<ControlPoint> gcps_of(const Metadata& metadata);
void set_transform(Metadata& metadata, const Transform& transform);
void set_gcps(Metadata& metadata, std::span<const ControlPoint> points);

// The same transform, for an image that starts at that place in the old one's pixels.
Transform moved(const Transform& transform, double rows, double columns);
// The same ground, in pixels so many times as large.
Transform stretched(const Transform& transform, double down, double across);

}  // namespace ferry::tiff
