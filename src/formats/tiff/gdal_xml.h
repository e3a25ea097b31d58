// The GDAL_METADATA tag: <GDALMetadata><Item name="SCALE" sample="0" role="scale">0.5</Item>...</GDALMetadata>
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tensorferry/metadata.h"

namespace ferry::tiff {

// Adds the XML's items to `metadata`. Returns false if the XML, or a number in it, is invalid.
bool read_gdal_xml(std::string_view xml, uint32_t bands, Metadata& metadata);

// Adds one item of GDAL's metadata, of a band or of the whole image, unless it only describes how the file is stored.
void set_gdal_item(Metadata& metadata, std::string_view name, std::optional<uint32_t> band, std::string_view domain,
                   std::string text);

// Returns the XML for the per-band lists, GDAL's plain items, and every key outside "geo.". Empty if there are none.
std::string write_gdal_xml(const Metadata& metadata, uint32_t bands);

// Whether `write_gdal_xml` writes the key.
bool is_gdal_xml_key(std::string_view key, uint32_t bands);

}  // namespace ferry::tiff
