// WKT holds a CRS's definition and often an EPSG code too, and the two disagree if someone edited the definition.
// Without the EPSG database they can be compared only in part. `contradicts` rejects a code whose unit or UTM
// parameters differ from the text's. `is_verified` accepts a code only if every part of the text is known to match it.
// A code that is neither rejected nor verified is reported when reading, but a new TIFF gets the WKT and not the code.
#include "formats/tiff/geo/wkt.h"

#include <algorithm>
#include <cmath>
#include <locale>
#include <vector>

#include "base/text.h"
#include "formats/tiff/geo/epsg.h"
#include "formats/tiff/geo/keys.h"
#include "formats/tiff/sidecars/text_fields.h"

namespace ferry::tiff {
namespace {

// One node, KEYWORD[argument, argument, ...]. The arguments stay text, and are parsed when they are needed.
struct WktNode {
  explicit WktNode(std::string_view text) {
    const size_t open = text.find_first_of("[(");
    if (open == text.npos || text.substr(0, open).find('"') != text.npos) return;
    keyword = lower_case(trimmed(text.substr(0, open)));
    size_t depth = 0;
    bool quoted = false;
    for (size_t at = open + 1, start = at; at < text.size(); ++at) {
      const char c = text[at];
      if (c == '"') quoted = !quoted;
      if (quoted) continue;
      const bool closes = c == ']' || c == ')';
      if (depth == 0 && (closes || c == ',')) {
        arguments.push_back(trimmed(text.substr(start, at - start)));
        start = at + 1;
        if (closes) return;
      } else if (closes) {
        --depth;
      } else if (c == '[' || c == '(') {
        ++depth;
      }
    }
    arguments.clear();
  }

  // Returns an argument without its quotes, or an empty string if there are too few.
  std::string_view word(size_t index) const {
    const std::string_view text = index < arguments.size() ? arguments[index] : "";
    return text.size() >= 2 && text.front() == '"' ? text.substr(1, text.size() - 2) : text;
  }

  std::string keyword;
  std::vector<std::string_view> arguments;
};

std::optional<uint16_t> code_from(std::string_view digits) {
  const std::optional<uint16_t> code = parse_number<uint16_t>(digits);
  return code && *code != 0 && *code < GeoKeys::kUserDefined ? code : std::nullopt;
}

// Esri's name of a geographic CRS, and the prefix of the names of its UTM zones.
struct EsriName {
  std::string_view geographic;
  std::string_view zones;
  uint16_t code;
};

constexpr EsriName kEsriNames[] = {{"GCS_WGS_1984", "WGS_1984_UTM_Zone_", 4326},
                                   {"GCS_North_American_1983", "NAD_1983_UTM_Zone_", 4269},
                                   {"GCS_North_American_1927", "NAD_1927_UTM_Zone_", 4267},
                                   {"GCS_ETRS_1989", "ETRS_1989_UTM_Zone_", 4258}};

// Common systems that Esri names otherwise than EPSG does.
constexpr std::pair<std::string_view, uint16_t> kEsriSpellings[] = {
    {"WGS_1984_Web_Mercator_Auxiliary_Sphere", 3857},
    {"British_National_Grid", 27700},
    {"RD_New", 28992},
    {"RGF_1993_Lambert_93", 2154},
    {"ETRS_1989_LAEA", 3035},
    {"NAD_1983_Contiguous_USA_Albers", 5070},
    {"GDA_1994_Australia_Albers", 3577},
    {"NZGD_2000_New_Zealand_Transverse_Mercator", 2193},
};

std::optional<uint16_t> code_by_esri_name(const WktNode& system) {
  const std::string_view name = system.word(0);
  const bool in_metres = std::ranges::any_of(system.arguments, [](std::string_view argument) {
    const WktNode unit(argument);
    return unit.keyword == "unit" && leading_real(unit.word(1)) == 1;
  });
  for (const auto& [spelling, code] : kEsriSpellings) {
    if (in_metres && name == spelling) return code;
  }
  for (const EsriName& known : kEsriNames) {
    if (system.keyword == "geogcs" && name == known.geographic) return known.code;
    if (!in_metres || !name.starts_with(known.zones) || !(name.ends_with('N') || name.ends_with('S'))) continue;
    const int zone =
        parse_number<uint8_t>(name.substr(known.zones.size(), name.size() - known.zones.size() - 1)).value_or(0);
    return epsg::utm_code(known.code, name.ends_with('S') ? -zone : zone);
  }
  return std::nullopt;
}

// Returns the first child that has one of the keywords, or else a node with an empty keyword.
WktNode child_of(const WktNode& parent, std::initializer_list<std::string_view> keywords) {
  for (const std::string_view argument : parent.arguments) {
    if (WktNode node(argument); std::ranges::count(keywords, node.keyword) != 0) return node;
  }
  return WktNode("");
}

// WKT 1 has one UNIT for a CRS. WKT 2 may have a node named `keyword` in each axis instead.
WktNode unit_node(const WktNode& system, std::string_view keyword) {
  const WktNode unit = child_of(system, {"unit", keyword});
  return unit.keyword.empty() ? child_of(child_of(system, {"axis"}), {"unit", keyword}) : unit;
}

std::string letters_and_digits(std::string_view text) {
  std::string kept = lower_case(text);
  std::erase_if(kept, [](char c) { return !std::isalnum(c, std::locale::classic()); });
  return kept;
}

// Reads the projection's parameters as those of a Transverse Mercator. Returns nullopt if the text lists none.
std::optional<epsg::TransverseMercator> parameters_of(const WktNode& system) {
  const WktNode conversion = child_of(system, {"conversion"});
  epsg::TransverseMercator found{0, 0, 1, 0, 0};
  bool has_any = false;
  for (const std::string_view argument : (conversion.keyword.empty() ? system : conversion).arguments) {
    const WktNode parameter(argument);
    if (parameter.keyword != "parameter") continue;
    has_any = true;
    const std::string name = letters_and_digits(parameter.word(0));
    const double value = leading_real(parameter.word(1)).value_or(NAN);
    if (name.starts_with("latitudeof")) found.latitude = value;
    if (name.starts_with("longitudeof") || name == "centralmeridian") found.longitude = value;
    if (name.starts_with("scalefactor")) found.scale = value;
    if (name == "falseeasting") found.false_easting = value;
    if (name == "falsenorthing") found.false_northing = value;
  }
  return has_any ? std::optional(found) : std::nullopt;
}

constexpr uint16_t kWebMercator = 3857;

// Whether the text's unit or parameters are known to differ from those of `code`, as they do after an edit.
bool contradicts(const WktNode& system, uint16_t code) {
  if (!system.keyword.starts_with("proj") || epsg::is_geographic(code)) return false;
  const std::optional<double> given = leading_real(unit_node(system, "lengthunit").word(1));
  const std::optional<double> metres = epsg::metres_in(epsg::unit_of(code));
  if (given && metres && !(std::abs(*given - *metres) < 1e-7)) return true;

  const std::optional<epsg::TransverseMercator> own = parameters_of(system);
  if (!own) return false;
  if (code == kWebMercator) return own->longitude != 0 || own->false_easting != 0 || own->false_northing != 0;
  const uint16_t base = epsg::base_of(code);
  for (int zone = -60; zone <= 60; ++zone) {
    if (epsg::utm_code(base, zone) == code) return epsg::utm_code(base, *own) != code;
  }
  return false;
}

std::optional<uint16_t> stated_code(const WktNode& system) {
  for (const std::string_view argument : system.arguments) {
    const WktNode id(argument);
    if ((id.keyword == "authority" || id.keyword == "id") && lower_case(id.word(0)) == "epsg")
      return code_from(id.word(1));
  }
  return code_by_esri_name(system);
}

std::optional<uint16_t> code_of(const WktNode& system) {
  const std::optional<uint16_t> code = stated_code(system);
  return code && !contradicts(system, *code) ? code : std::nullopt;
}

// Whether a geographic CRS's WKT states `code`, has that code's ellipsoid, counts degrees from Greenwich, and has no
// datum shift (TOWGS84).
bool is_plain_geographic(const WktNode& system, uint16_t code) {
  const WktNode datum = child_of(system, {"datum", "ensemble"});
  const WktNode ellipsoid = child_of(datum, {"spheroid", "ellipsoid"});
  const auto number = [](const WktNode& node, size_t index) { return leading_real(node.word(index)); };
  const WktNode unit = unit_node(system, "angleunit");
  return stated_code(system) == code &&
         epsg::has_ellipsoid(code, number(ellipsoid, 1).value_or(0), number(ellipsoid, 2).value_or(0)) &&
         number(child_of(system, {"primem"}), 1).value_or(0) == 0 && child_of(datum, {"towgs84"}).keyword.empty() &&
         (unit.keyword.empty() || lower_case(unit.word(0)) == "degree");
}

// Whether the WKT matches the definition of `code`. Definitions are known only for a few geographic CRSs, their UTM
// zones and Web Mercator. The caller must have checked `contradicts` first.
bool is_verified(const WktNode& system, uint16_t code) {
  if (epsg::is_geographic(code)) return is_plain_geographic(system, code);
  const uint16_t base = epsg::base_of(code);
  if (!is_plain_geographic(child_of(system, {"geogcs", "basegeogcrs", "basegeodcrs"}), base)) return false;
  WktNode method = child_of(system, {"projection"});
  if (method.keyword.empty()) method = child_of(child_of(system, {"conversion"}), {"method"});
  const std::string name = letters_and_digits(method.word(0));
  const std::optional<epsg::TransverseMercator> parameters = parameters_of(system);
  if (!parameters) return false;
  if (code != kWebMercator) return name == "transversemercator" && epsg::utm_code(base, *parameters) == code;
  return parameters->latitude == 0 && parameters->scale == 1 &&
         (name == "mercator1sp" || name == "mercatorauxiliarysphere" || name.ends_with("pseudomercator"));
}

// Normalizes a name for comparison. Esri writes "NAD_1983" for "NAD83", and leaves out a datum's version.
std::string comparable(std::string_view name) {
  std::string result;
  for (std::string_view word : fields_of(name, " _/")) {
    if (word.size() == 4 && word.starts_with("19")) word.remove_prefix(2);
    if (word != "v1" && word != "GCS") result += letters_and_digits(word);
  }
  return result;
}

// Other names that GDAL accepts for a CRS.
constexpr std::pair<std::string_view, uint16_t> kAliases[] = {
    {"wgs84", 4326},       {"wgs72", 4322},       {"nad27", 4267},       {"nad83", 4269},      {"crs84", 4326},
    {"esri:102100", 3857}, {"epsg:102100", 3857}, {"epsg:900913", 3857}, {"esri:900913", 3857}};

}  // namespace

bool is_esri_spelling(std::string_view text, uint16_t code, std::string_view citations) {
  const WktNode system(text);
  const std::string_view name = system.word(0);
  if (name.empty() || name.find(' ') != name.npos || contradicts(system, code)) return false;
  const std::vector<std::string_view> names = fields_of(citations, "|=");
  const std::string wanted = comparable(name);
  return !wanted.empty() && std::ranges::any_of(names, [&](std::string_view cited) {
    // A projected CRS's citations also name its geographic base. So if the WKT is geographic and `code` is projected,
    // or the reverse, the names are compared without the looser rules of `comparable`.
    if (name.starts_with("GCS_") != epsg::is_geographic(code))
      return letters_and_digits(cited) == letters_and_digits(name);
    return comparable(cited) == wanted || comparable(cited.substr(cited.find('/') + 1)) == wanted;
  });
}

CrsCodes codes_of(std::string_view text) {
  const std::string lower = lower_case(trimmed(text));
  for (const auto& [alias, code] : kAliases) {
    if (lower == alias) return {.horizontal = code, .are_verified = true};
  }
  if (lower.starts_with("epsg:")) {
    const std::vector<std::string_view> codes = fields_of(lower, ":+");
    return {codes.size() > 1 ? code_from(codes[1]) : std::nullopt,
            codes.size() > 2 ? code_from(codes.back()) : std::nullopt, false, true};
  }
  const WktNode system(text);
  if (system.keyword != "compd_cs" && system.keyword != "compoundcrs") {
    const std::optional<uint16_t> code = code_of(system);
    const bool is_compound = lower.find("vertcs[") != lower.npos;  // Esri appends the vertical part.
    return {code, {}, is_compound, code && !is_compound && is_verified(system, *code)};
  }
  if (system.arguments.size() < 3) return {};
  return {code_of(WktNode(system.arguments[1])), code_of(WktNode(system.arguments[2])), true};
}

std::string_view wkt_name(std::string_view text) {
  const WktNode system(text);
  // A BOUNDCRS node has no name, so the text of its first child is returned instead.
  return system.word(0);
}

std::string compact_wkt(std::string_view text) {
  std::string compact;
  bool quoted = false;
  for (const char c : text) {
    if (c == '"') quoted = !quoted;
    if (quoted || kWhitespace.find(c) == kWhitespace.npos) compact += c;
  }
  return compact;
}

}  // namespace ferry::tiff
