// Converts between TIFF tags and the "geo." metadata keys, and reads and edits those keys. docs/rasters.md lists them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "formats/tiff/directory.h"
#include "formats/tiff/entries.h"
#include "formats/tiff/geo/keys.h"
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

// Indexed by the value of the PhotometricInterpretation tag.
inline constexpr std::string_view kPhotometricNames[] = {
    "miniswhite", "minisblack", "rgb", "palette", "mask", "separated", "ycbcr", "", "cielab", "icclab", "itulab"};

Metadata read_metadata(const Directory& directory, const Storage& storage);

// The tags that hold a raster's metadata, and two facts from them that decide how overviews are made.
struct MetadataTags {
  Entries of_every_level;
  Entries of_the_image;
  bool is_palette = false;
  bool last_is_alpha = false;
};
// Converts metadata to TIFF tags. Throws Error, naming the key, for an invalid value.
MetadataTags write_metadata(const Metadata& metadata, uint32_t bands, const RowFormat& rows, const Leniency& leniency);

std::optional<Number> nodata_of(const Metadata& metadata);
// Returns the nodata value that all bands share if there is one, and else each band's own.
raster::BandNodata band_nodata_of(const Metadata& metadata);
// Sets "geo.nodata" if the bands agree, and "geo.band_nodata" if they differ.
void set_band_nodata(Metadata& metadata, const raster::BandNodata& values);
// Parses a nodata text as GDAL does for pixels of `dtype`. Returns nullopt if the text is not a number.
std::optional<Number> parse_nodata(std::string_view text, DType dtype);
// Returns GDAL's NODATA_VALUES: the value of each band in an invalid pixel. Empty if the image has no such colour.
std::vector<Number> nodata_color_of(const Metadata& metadata, uint32_t bands);
// Returns the alpha band if GDAL uses it as a mask: only the last of two or four bands, in u8 or u16.
std::optional<uint32_t> alpha_band_of(const Metadata& metadata, uint64_t bands, DType dtype);

// Replaces the coordinate reference system (CRS) with one that is given as WKT or as "EPSG:n". An empty text removes
// it.
void set_crs(Metadata& metadata, std::string_view text);
GeoKeys geo_keys_of(const Metadata& metadata);
std::optional<Transform> transform_of(const Metadata& metadata);
std::vector<ControlPoint> gcps_of(const Metadata& metadata);
void set_transform(Metadata& metadata, const Transform& transform);
void set_gcps(Metadata& metadata, std::span<const ControlPoint> points);

// Returns the metadata of an overview whose pixels are `down` and `across` times as large as the image's.
Metadata overview_metadata(Metadata metadata, double down, double across);
// Returns the transform of an image that starts at the given row and column of the old image.
Transform translated(const Transform& transform, double rows, double columns);
// Returns the transform of the same ground in pixels that are `down` and `across` times as large.
Transform scaled(const Transform& transform, double down, double across);

// Reads the tags that only describe the image. As in libtiff, a tag of the wrong type or outside the file is skipped.
void read_descriptive_tags(const Directory& directory, Metadata& metadata);

// Adds an entry for each key that stands for a descriptive tag, and returns the remaining metadata.
Metadata write_descriptive_tags(const Metadata& metadata, uint32_t bands, uint32_t bits, Entries& entries);

// Adds the items of GDAL's metadata tag to `metadata`. Returns false if the XML, or a number in it, is invalid.
bool read_gdal_xml(std::string_view xml, uint32_t bands, Metadata& metadata);

// Adds one item of GDAL's metadata, of a band or of the whole image, unless it only describes how the file is stored.
void set_gdal_item(Metadata& metadata, std::string_view name, std::optional<uint32_t> band, std::string_view domain,
                   std::string text);

// Returns the XML of GDAL's metadata tag, or an empty string if it would have no items. It holds the per-band lists
// such as "geo.scales", the keys under "geo.tag.", "geo.band." and "geo.domain.", and every key outside "geo.".
std::string write_gdal_xml(const Metadata& metadata, uint32_t bands);

// Whether `write_gdal_xml` writes the key.
bool is_gdal_xml_key(std::string_view key, uint32_t bands);

}  // namespace ferry::tiff
