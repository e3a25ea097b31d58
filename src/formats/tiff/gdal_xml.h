// GDAL's tag of metadata: <GDALMetadata><Item name="SCALE" sample="0" role="scale">0.5</Item>...</GDALMetadata>
#pragma once

#include <string>
#include <string_view>

#include "tensorferry/metadata.h"

namespace ferry::tiff {

// Adds the items. False if the XML, or a number in it, is invalid.
bool read_gdal_xml(std::string_view xml, uint32_t bands, Metadata& metadata);

// For the lists that have an item for each band, the tags, and every key that is not in `geo.`. Empty if there is none.
std::string write_gdal_xml(const Metadata& metadata, uint32_t bands);

// Whether that writes the key.
bool is_gdal_xml_key(std::string_view key, uint32_t bands);

}  // namespace ferry::tiff
