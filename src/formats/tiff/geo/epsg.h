// The few facts about EPSG's coordinate systems that reading and writing GeoKeys needs.
#pragma once

#include <cstdint>
#include <optional>

namespace ferry::tiff::epsg {

inline constexpr uint16_t kMetre = 9001;

bool is_geographic(uint16_t code);

// The geographic system that a projected one is based on, and the code of its unit of length.
uint16_t base_of(uint16_t projected);
uint16_t unit_of(uint16_t projected);

// The length of a unit in metres. Empty for all but the metre and the two feet.
std::optional<double> metres_in(uint16_t unit);

// The ellipsoid of a geographic system. Empty for all but the commonest.
std::optional<uint16_t> ellipsoid_of(uint16_t geographic);
// Whether the numbers are those of a geographic system's ellipsoid. False for all but the commonest systems.
bool has_ellipsoid(uint16_t geographic, double semi_major_axis, double inverse_flattening);

struct TransverseMercator {
  double latitude, longitude, scale, false_easting, false_northing;
};

// The code of that projection on a geographic system. Empty unless it is a UTM zone of one of the commonest.
std::optional<uint16_t> utm_code(uint16_t geographic, const TransverseMercator& projection);
// A zone is negative in the south.
std::optional<uint16_t> utm_code(uint16_t geographic, int zone);

}  // namespace ferry::tiff::epsg
