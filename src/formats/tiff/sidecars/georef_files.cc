// Reads the small sidecars that georeference a TIFF. Each reader changes `metadata` only if it finds its file.
#include <algorithm>
#include <cmath>
#include <pugixml.hpp>

#include "formats/tiff/geo/epsg.h"
#include "formats/tiff/geo/geo.h"
#include "formats/tiff/geo/keys.h"
#include "formats/tiff/geo/wkt.h"
#include "formats/tiff/sidecars/sidecars.h"
#include "formats/tiff/sidecars/text_fields.h"
#include "io/sources.h"

namespace ferry::tiff {
namespace {

using Words = std::vector<std::string_view>;

Words words_of(std::string_view line) { return fields_of(line, " \t(),\""); }

// Fits a transform to the points by least squares, or returns nullopt if a point is off by a quarter of a pixel or
// more. Two points give a transform without rotation.
std::optional<Transform> fitted(std::span<const ControlPoint> points) {
  const auto count = static_cast<double>(points.size());
  ControlPoint mean{};
  for (const ControlPoint& p : points)
    mean = {mean.row + p.row / count, mean.column + p.column / count, mean.x + p.x / count, mean.y + p.y / count, 0};
  const auto covariance = [&](double ControlPoint::*first, double ControlPoint::*second) {
    double sum = 0;
    for (const ControlPoint& p : points) sum += (p.*first - mean.*first) * (p.*second - mean.*second);
    return sum;
  };
  const double across = covariance(&ControlPoint::column, &ControlPoint::column);
  const double down = covariance(&ControlPoint::row, &ControlPoint::row);
  const double both = points.size() == 2 ? 0 : covariance(&ControlPoint::column, &ControlPoint::row);
  const auto slopes = [&](double ControlPoint::*axis) {
    const double by_column = covariance(&ControlPoint::column, axis);
    const double by_row = covariance(&ControlPoint::row, axis);
    const double determinant = across * down - both * both;
    return std::pair((by_column * down - by_row * both) / determinant,
                     (by_row * across - by_column * both) / determinant);
  };
  Transform t{};
  std::tie(t.a, t.b) = slopes(&ControlPoint::x);
  std::tie(t.d, t.e) = slopes(&ControlPoint::y);
  if (points.size() == 2) t.b = t.d = 0;
  t.c = mean.x - t.a * mean.column - t.b * mean.row;
  t.f = mean.y - t.d * mean.column - t.e * mean.row;

  const double tolerance = (std::abs(t.a) + std::abs(t.b) + std::abs(t.d) + std::abs(t.e)) / 2 / 4;
  const bool fits = std::ranges::all_of(points, [&](const ControlPoint& p) {
    const Transform at = translated(t, p.row, p.column);
    return std::abs(at.c - p.x) < tolerance && std::abs(at.f - p.y) < tolerance;
  });
  return fits ? std::optional(t) : std::nullopt;
}

// Returns the EPSG code for a MapInfo CoordSys line, if it is one of the commonest systems. The words are "coordsys
// earth projection", the projection's number, the datum's number, and for a projected CRS a unit and the parameters.
std::optional<uint16_t> code_of_coordsys(const Words& words) {
  constexpr std::pair<std::string_view, uint16_t> kDatums[] = {
      {"104", 4326}, {"74", 4269}, {"62", 4267}, {"115", 4258}, {"116", 4283}};
  if (words.size() < 5) return std::nullopt;
  const bool in_metres = words.size() > 6 && words[5] == "m";
  if (words[3] == "10" && words[4] == "157" && in_metres && leading_real(words[6]) == 0) return uint16_t{3857};
  const auto* datum = std::ranges::find(kDatums, words[4], [](const auto& known) { return known.first; });
  if (datum == std::end(kDatums)) return std::nullopt;
  if (words[3] == "1") return datum->second;
  if (words[3] != "8" || !in_metres || words.size() < 11) return std::nullopt;
  const auto number = [&](size_t index) { return leading_real(words[index]).value_or(NAN); };
  return epsg::utm_code(datum->second, {number(7), number(6), number(8), number(9), number(10)});
}

bool is_raster_tab(const std::string& lower) {
  return std::ranges::any_of(fields_of(lower, "\r\n"), [](std::string_view line) {
    return words_of(line) == Words{"type", "raster"};
  });
}

// Returns false if there is no usable .tab. A control point is a line such as: (500000,4000000) (0,0) Label "Pt 1",
bool read_tab(const Sidecars& sidecars, Metadata& metadata) {
  const std::optional<Sidecars::Text> file = sidecars.read({Suffix::kStem, ".tab"});
  const std::string lower = file ? lower_case(file->contents) : "";
  if (!file || !is_raster_tab(lower)) return false;
  std::vector<ControlPoint> points;
  std::string_view system;
  for (const std::string_view line : fields_of(lower, "\r\n")) {
    const Words words = words_of(line);
    if (words.size() > 1 && words[0] == "coordsys" && words[1] == "earth") system = line;
    if (words.size() < 5 || words[4] != "label") continue;
    const std::vector<double> n = reals_of(line.substr(0, line.find("label")), " \t(),");
    if (n.size() == 4) points.push_back({n[3], n[2], n[0], n[1], 0});
  }
  if (points.empty()) return false;
  const std::optional<Transform> transform = fitted(points);
  transform ? set_transform(metadata, *transform) : set_gcps(metadata, points);
  if (const std::optional<uint16_t> code = code_of_coordsys(words_of(system))) {
    set_crs(metadata, fmt::format("EPSG:{}", *code));
  } else if (!system.empty()) {
    // An unknown CoordSys is kept as text, so that writing a GeoTIFF is refused and the CRS is not silently lost.
    set_crs(metadata,
            std::string_view(file->contents).substr(static_cast<size_t>(system.data() - lower.data()), system.size()));
  }
  return true;
}

// Parses the number that starts a line, or returns NaN. A comma is the decimal point unless a period comes first.
double number_at_start(std::string_view line) {
  constexpr size_t kLongest = 128;
  std::string text(line.substr(0, kLongest));
  if (const size_t point = text.find_first_of(".,"); point != text.npos) text[point] = '.';
  text.resize(std::min(text.find_first_not_of("+-.0123456789eE"), text.size()));
  // A number with a Fortran exponent, as in 1.0D+01, is rejected. GDAL would ignore the exponent and misplace the
  // image.
  if (line.size() > text.size() + 1 && lower_case(line.substr(text.size(), 1)) == "d" &&
      std::string_view("+-0123456789").find(line[text.size() + 1]) != line.npos)
    return NAN;
  while (!text.empty() && !leading_real(text)) text.pop_back();
  return leading_real(text).value_or(NAN);
}

}  // namespace

// A world file has the Transform's coefficients a, d, b, e, c and f, one on each line. Its c and f locate the centre of
// the first pixel, whereas a Transform's locate the corner.
void read_georef_file(const Sidecars& sidecars, const Leniency& leniency, Metadata& metadata) {
  if (read_tab(sidecars, metadata)) return;
  std::string invalid;
  for (const Suffix& suffix : sidecars.world_files()) {
    const std::optional<Sidecars::Text> file = sidecars.read(suffix);
    if (!file) continue;
    std::vector<double> n;
    for (const std::string_view line : fields_of(file->contents, "\r\n")) {
      if (n.size() < 6) n.push_back(number_at_start(line));
    }
    if (n.size() == 6 && std::ranges::all_of(n, [](double value) { return std::isfinite(value); }) &&
        (n[0] != 0 || n[2] != 0) && (n[1] != 0 || n[3] != 0))
      return set_transform(metadata, {n[0], n[2], n[4] - n[0] / 2 - n[2] / 2, n[1], n[3], n[5] - n[1] / 2 - n[3] / 2});
    invalid = file->name;
  }
  if (!invalid.empty())
    inexact(leniency,
            "{}: this world file does not have the six numbers of a transform, so the raster has no place; mend or "
            "remove it",
            invalid);
}

void read_esri_metadata(const Sidecars& sidecars, Metadata& metadata) {
  constexpr uint64_t kLargest = 10 << 20;  // GDAL reads no larger one.
  const std::shared_ptr<const Source> source = sidecars.open({Suffix::kStem, ".xml"});
  if (!source || source->size() > kLargest) return;
  const std::string xml = read_string(*source, 0, source->size());
  pugi::xml_document document;
  if (!document.load_buffer(xml.data(), xml.size())) return;
  const pugi::xml_node id = document.first_element_by_path("metadata/refSysInfo/RefSystem/refSysID/identCode");
  const int code = id.attribute("code").as_int();
  const std::string system = fmt::format("{}:{}", code <= GeoKeys::kUserDefined ? "EPSG" : "ESRI", code);
  const std::optional<uint16_t> epsg = codes_of(system).horizontal;
  if (code > 0 && (!epsg || metadata.get<int>(key::kEpsg) != int{*epsg}))
    set_crs(metadata, epsg ? fmt::format("EPSG:{}", *epsg) : system);
}

bool has_raster_tab(const Sidecars& sidecars) {
  const std::optional<Sidecars::Text> file = sidecars.read({Suffix::kStem, ".tab"});
  return file && is_raster_tab(lower_case(file->contents));
}

}  // namespace ferry::tiff
