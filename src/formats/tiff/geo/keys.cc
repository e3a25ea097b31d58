#include "formats/tiff/geo/keys.h"

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "formats/tiff/geo/epsg.h"
#include "formats/tiff/geo/wkt.h"
#include "formats/tiff/tags.h"

namespace ferry::tiff {
namespace {

constexpr uint16_t kModelType = 1024;
constexpr uint16_t kRasterType = 1025;
constexpr uint16_t kGeographicSystem = 2048;
constexpr uint16_t kDatum = 2050;
constexpr uint16_t kEllipsoid = 2056;
constexpr uint16_t kProjectedSystem = 3072;
constexpr uint16_t kProjectedCitation = 3073;
constexpr uint16_t kProjectionMethod = 3075;
constexpr uint16_t kLinearUnit = 3076;
constexpr uint16_t kLinearUnitSize = 3077;
constexpr uint16_t kOriginLongitude = 3080;
constexpr uint16_t kOriginLatitude = 3081;
constexpr uint16_t kFalseEasting = 3082;
constexpr uint16_t kFalseNorthing = 3083;
constexpr uint16_t kOriginScale = 3092;
constexpr uint16_t kVerticalSystem = 4096;

// The values of those keys.
constexpr uint16_t kTransverseMercator = 1;
constexpr uint16_t kProjectedModel = 1;
constexpr uint16_t kGeographicModel = 2;
constexpr uint16_t kPixelIsArea = 1;
constexpr uint16_t kPixelIsPoint = 2;

}  // namespace

GeoKeys GeoKeys::for_epsg(uint16_t code, std::optional<uint16_t> vertical) {
  const bool geographic = epsg::is_geographic(code);
  GeoKeys keys;
  keys.set(kModelType, geographic ? kGeographicModel : kProjectedModel);
  keys.set(kRasterType, kPixelIsArea);
  keys.set(geographic ? kGeographicSystem : kProjectedSystem, code);
  if (vertical) {
    keys.set(kVerticalSystem, *vertical);
    keys.directory_[2] = 1;  // GDAL reports the vertical part only in GeoTIFF 1.1.
  }
  return keys;
}

GeoKeys GeoKeys::for_citation(uint16_t length, bool is_compound) {
  const uint16_t revision = is_compound ? 1 : 0;
  return GeoKeys({1, 1, revision, 3, kModelType, 0, 1, kUserDefined, kRasterType, 0, 1, kPixelIsArea,
                  kProjectedCitation, static_cast<uint16_t>(Tag::kGeoAsciiParams), length, 0});
}

// The keys of a user-defined projection also hold a geographic CRS's code, but that is only the projection's base and
// not the image's CRS. So the model type decides which key is read.
std::optional<uint16_t> GeoKeys::stated_code() const {
  const std::optional<uint16_t> code =
      find(find(kModelType) == kGeographicModel ? kGeographicSystem : kProjectedSystem);
  return code && *code != 0 && *code < kUserDefined ? code : std::nullopt;
}

// In GDAL, the keys for a unit, a datum or a projection can override parts of a projected CRS's EPSG definition. They
// are ignored for a geographic CRS.
std::optional<uint16_t> GeoKeys::epsg() const {
  const std::optional<uint16_t> code = stated_code();
  if (!code || find(kModelType) == kGeographicModel || epsg::is_geographic(*code)) return code;
  if (overrides_unit(*code)) return std::nullopt;
  const uint16_t base = epsg::base_of(*code);
  if (overrides_base(base)) return std::nullopt;
  const std::optional<uint16_t> method = find(kProjectionMethod);
  if (!method) return code;
  // The file gives its own projection parameters, which override those of the EPSG code. They can be matched to a code
  // only if they describe a UTM zone, since no other projection's parameters are known here.
  const auto parameter = [&](uint16_t id, double usual) { return find_real(id).value_or(usual); };
  const epsg::TransverseMercator projection{parameter(kOriginLatitude, 0), parameter(kOriginLongitude, 0),
                                            parameter(kOriginScale, 1), parameter(kFalseEasting, 0),
                                            parameter(kFalseNorthing, 0)};
  return method == kTransverseMercator && epsg::unit_of(*code) == epsg::kMetre ? epsg::utm_code(base, projection)
                                                                               : std::nullopt;
}

bool GeoKeys::has_crs() const { return find(kModelType) || find(kProjectedSystem); }

std::string_view GeoKeys::cited_wkt(std::string_view text) const {
  const size_t start = text.find(kEsriPeString);
  if (find(kModelType) != kUserDefined || stated_code() || start == text.npos) return {};
  text.remove_prefix(start + kEsriPeString.size());
  return text.substr(0, text.find('|'));
}

bool GeoKeys::overrides_unit(uint16_t code) const {
  const uint16_t unit = find(kLinearUnit).value_or(0);
  if (unit != kUserDefined) return unit != 0 && unit != epsg::unit_of(code);
  const std::optional<double> size = find_real(kLinearUnitSize);
  return size && !(std::abs(*size - epsg::metres_in(epsg::unit_of(code)).value_or(0)) < 1e-9);
}

bool GeoKeys::overrides_base(uint16_t base) const {
  // For a geographic CRS with a code from 4000 to 4799, the datum's code is that code plus 2000. For higher codes this
  // seldom holds.
  constexpr uint16_t kFirstWithOtherDatum = 4800;
  const uint16_t system = find(kGeographicSystem).value_or(0);
  const uint16_t datum = find(kDatum).value_or(0);
  const uint16_t ellipsoid = find(kEllipsoid).value_or(0);
  if (system != 0 && system != base && (system != kUserDefined || datum != base + 2000)) return true;
  if (datum != 0 && datum != base + 2000 && (system != base || (base < kFirstWithOtherDatum && datum != kUserDefined)))
    return true;
  return ellipsoid != 0 && ellipsoid != kUserDefined && ellipsoid != epsg::ellipsoid_of(base).value_or(ellipsoid);
}

bool GeoKeys::pixel_is_point() const { return find(kRasterType) == kPixelIsPoint; }

void GeoKeys::set_pixel_is_point(bool is_point) {
  if (is_point != pixel_is_point()) set(kRasterType, is_point ? kPixelIsPoint : kPixelIsArea);
}

size_t GeoKeys::end() const {
  return directory_.size() < 4 ? 0 : std::min<size_t>(directory_.size() / 4, directory_[3] + size_t{1}) * 4;
}

size_t GeoKeys::place_of(uint16_t id) const {
  size_t after_lesser = 4;
  for (size_t at = 4; at < end(); at += 4) {
    if (directory_[at] == id) return at;
    if (directory_[at] < id) after_lesser = at + 4;
  }
  return after_lesser;
}

std::optional<uint16_t> GeoKeys::find(uint16_t id) const {
  const size_t at = place_of(id);
  if (at >= end() || directory_[at] != id) return std::nullopt;
  const uint16_t value = directory_[at + 3];
  if (directory_[at + 1] == 0) return value;
  const bool is_here = directory_[at + 1] == static_cast<uint16_t>(Tag::kGeoKeyDirectory) && value < directory_.size();
  return is_here ? std::optional(directory_[value]) : std::nullopt;
}

std::optional<double> GeoKeys::find_real(uint16_t id) const {
  const size_t at = place_of(id);
  const bool is_there = at < end() && directory_[at] == id &&
                        directory_[at + 1] == static_cast<uint16_t>(Tag::kGeoDoubleParams) &&
                        directory_[at + 3] < doubles_.size();
  return is_there ? std::optional(doubles_[directory_[at + 3]]) : std::nullopt;
}

void GeoKeys::set(uint16_t id, uint16_t value) {
  if (directory_.size() < 4) directory_ = {1, 1, 0, 0};
  const size_t at = place_of(id);
  if (at >= end() || directory_[at] != id) {
    directory_.insert(directory_.begin() + static_cast<ptrdiff_t>(at), 4, id);
    ++directory_[3];
  }
  std::ranges::copy(std::initializer_list<uint16_t>{0, 1, value}, &directory_[at + 1]);
}

}  // namespace ferry::tiff
