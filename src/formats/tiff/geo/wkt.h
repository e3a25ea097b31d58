// Finds the EPSG codes of a coordinate reference system (CRS) that is given as text: WKT 1 or 2, in OGC's or Esri's
// dialect, or "EPSG:32633".
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ferry::tiff {

// Codes that are too large for a GeoKey are left unset.
struct CrsCodes {
  std::optional<uint16_t> horizontal;
  std::optional<uint16_t> vertical = {};
  bool is_compound = false;  // The CRS has a vertical part, with a code or without.
  // Whether the codes are known to define the same CRS as the text, so that a writer may drop the text. People edit a
  // WKT and keep its old code, and only the commonest systems' definitions are known here to compare with.
  bool are_verified = false;
};

// Returns the codes that the text states, or that follow from Esri's names for the commonest systems. A code is left
// out if the text's unit, or its parameters of a UTM zone, contradict the code.
CrsCodes codes_of(std::string_view text);

// Whether the WKT is ArcGIS's spelling of the CRS that has `code`, judged by the names in the TIFF's GeoKey
// `citations`.
bool is_esri_spelling(std::string_view text, uint16_t code, std::string_view citations);

// A GeoKey citation that holds WKT starts with this.
inline constexpr std::string_view kEsriPeString = "ESRI PE String = ";

// Returns the name of the outermost node, or an empty string if the text is not WKT.
std::string_view wkt_name(std::string_view text);

// Removes the white space outside quotes.
std::string compact_wkt(std::string_view text);

}  // namespace ferry::tiff
