// The few facts about EPSG's coordinate systems that reading and writing GeoKeys needs.
#pragma once

#include <cstdint>
#include <optional>

namespace ferry::tiff::epsg {

inline constexpr uint16_t kMetre = 9001;

bool is_geographic(uint16_t code);

// Return the code of a projected CRS's geographic base, and of its linear unit.
uint16_t base_of(uint16_t projected);
uint16_t unit_of(uint16_t projected);

// Returns a unit's length in metres. Only the metre, the foot and the US survey foot are known.
std::optional<double> metres_in(uint16_t unit);

// Returns the code of a geographic CRS's ellipsoid. Only WGS 84, NAD83, NAD27, ETRS89 and GDA94 are known.
std::optional<uint16_t> ellipsoid_of(uint16_t geographic);
// Whether the numbers define the ellipsoid of a geographic CRS. False if `ellipsoid_of` does not know that CRS.
bool has_ellipsoid(uint16_t geographic, double semi_major_axis, double inverse_flattening);

struct TransverseMercator {
  double latitude, longitude, scale, false_easting, false_northing;
};

// Returns the code of the UTM zone that has these parameters, on a geographic CRS that `ellipsoid_of` knows.
std::optional<uint16_t> utm_code(uint16_t geographic, const TransverseMercator& projection);
// Does the same for a zone's number, which is negative in the southern hemisphere.
std::optional<uint16_t> utm_code(uint16_t geographic, int zone);

}  // namespace ferry::tiff::epsg
