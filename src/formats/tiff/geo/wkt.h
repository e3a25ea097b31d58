// Coordinate systems as text: WKT 1 or 2, in OGC's or Esri's dialect, or "EPSG:32633".
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ferry::tiff {

// Only codes that GeoKeys can hold.
struct SystemCodes {
  std::optional<uint16_t> horizontal;
  std::optional<uint16_t> vertical = {};
  bool is_compound = false;  // It has a vertical part, with a code or without.
  // Whether the codes are known to say all that the text says. People edit a definition and keep its code, and only the
  // definitions of the commonest systems are known here.
  bool are_verified = false;
};

// The codes that the text gives, or that follow from Esri's names for the commonest systems. A code is left out if the
// text's unit, or its parameters of a UTM zone, are not that code's.
SystemCodes codes_of(std::string_view text);

// Whether the text is how ArcGIS spells the system that has that code and, in GeoKeys, those citations.
bool is_esri_spelling(std::string_view text, uint16_t code, std::string_view citations);

// What starts a GeoKey citation that holds WKT.
inline constexpr std::string_view kEsriPeString = "ESRI PE String = ";

// The name of the outermost node. Empty if the text is not WKT.
std::string_view wkt_name(std::string_view text);

// Without the white space outside its quotes.
std::string compact_wkt(std::string_view text);

}  // namespace ferry::tiff
