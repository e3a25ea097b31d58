#include "formats/tiff/wkt.h"

#include <algorithm>
#include <vector>

#include "base/text.h"
#include "formats/tiff/epsg.h"
#include "formats/tiff/geo_keys.h"
#include "formats/tiff/text_fields.h"

namespace ferry::tiff {
namespace {

// KEYWORD[argument, argument, ...], with its arguments still as text.
struct Node {
  explicit Node(std::string_view text) {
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

  // An argument without its quotes. Empty if there is none such.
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

// Esri's names of geographic systems, and what those of their UTM zones start with.
struct EsriName {
  std::string_view geographic;
  std::string_view zones;
  uint16_t code;
};

constexpr EsriName kEsriNames[] = {{"GCS_WGS_1984", "WGS_1984_UTM_Zone_", 4326},
                                   {"GCS_North_American_1983", "NAD_1983_UTM_Zone_", 4269},
                                   {"GCS_North_American_1927", "NAD_1927_UTM_Zone_", 4267},
                                   {"GCS_ETRS_1989", "ETRS_1989_UTM_Zone_", 4258}};

std::optional<uint16_t> code_by_esri_name(const Node& system) {
  const std::string_view name = system.word(0);
  const bool in_metres = std::ranges::any_of(system.arguments, [](std::string_view argument) {
    const Node unit(argument);
    return unit.keyword == "unit" && leading_real(unit.word(1)) == 1;
  });
  if (in_metres && name == "WGS_1984_Web_Mercator_Auxiliary_Sphere") return uint16_t{3857};
  for (const EsriName& known : kEsriNames) {
    if (system.keyword == "geogcs" && name == known.geographic) return known.code;
    if (!in_metres || !name.starts_with(known.zones) || !(name.ends_with('N') || name.ends_with('S'))) continue;
    const int zone =
        parse_number<uint8_t>(name.substr(known.zones.size(), name.size() - known.zones.size() - 1)).value_or(0);
    return epsg::utm_code(known.code, name.ends_with('S') ? -zone : zone);
  }
  return std::nullopt;
}

std::optional<uint16_t> code_of(const Node& system) {
  for (const std::string_view argument : system.arguments) {
    const Node id(argument);
    if ((id.keyword == "authority" || id.keyword == "id") && lower_case(id.word(0)) == "epsg")
      return code_from(id.word(1));
  }
  return code_by_esri_name(system);
}

}  // namespace

SystemCodes codes_of(std::string_view text) {
  if (const std::string lower = lower_case(trimmed(text)); lower.starts_with("epsg:")) {
    const std::vector<std::string_view> codes = fields_of(lower, ":+");
    return {codes.size() > 1 ? code_from(codes[1]) : std::nullopt,
            codes.size() > 2 ? code_from(codes.back()) : std::nullopt};
  }
  const Node system(text);
  if (system.keyword != "compd_cs" && system.keyword != "compoundcrs") return {code_of(system)};
  if (system.arguments.size() < 3) return {};
  return {code_of(Node(system.arguments[1])), code_of(Node(system.arguments[2]))};
}

std::string_view wkt_name(std::string_view text) {
  const Node system(text);
  // A BOUNDCRS has no name, and then this is its first argument.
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
