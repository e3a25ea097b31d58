// Reads a satellite image's rational polynomial coefficients (RPCs), and the .IMD description that comes with them.
#include <algorithm>

#include "formats/tiff/geo/geo.h"
#include "formats/tiff/sidecars/sidecars.h"
#include "formats/tiff/sidecars/text_fields.h"
#include "io/sources.h"

namespace ferry::tiff {
namespace {

using Items = std::map<std::string, std::string>;

struct Term {
  const char* name;
  const char* name_in_rpb;
  size_t count = 1;
};

// The terms are in the order of the TIFF's RPC tag. The first two may be absent, and are then -1.
constexpr Term kTerms[] = {
    {"err_bias", "errbias"},
    {"err_rand", "errrand"},
    {"line_off", "lineoffset"},
    {"samp_off", "sampoffset"},
    {"lat_off", "latoffset"},
    {"long_off", "longoffset"},
    {"height_off", "heightoffset"},
    {"line_scale", "linescale"},
    {"samp_scale", "sampscale"},
    {"lat_scale", "latscale"},
    {"long_scale", "longscale"},
    {"height_scale", "heightscale"},
    {"line_num_coeff", "linenumcoef", 20},
    {"line_den_coeff", "linedencoef", 20},
    {"samp_num_coeff", "sampnumcoef", 20},
    {"samp_den_coeff", "sampdencoef", 20},
};

// Calls `visit(group, name, value)` for each `name = value;` of a .RPB or an .IMD. A list is in parentheses, and may
// take several lines. Lines without a semicolon open and close the groups.
template <class Visit>
void for_each_statement(std::string_view text, Visit visit) {
  constexpr size_t kLongestGroup = 100;
  std::string_view group;
  for (size_t equals = text.find('='); equals != text.npos; equals = text.find('=')) {
    const std::string_view before = trimmed(text.substr(0, equals));
    const std::string_view name = before.substr(before.find_last_of(" \t\r\n;") + 1);
    text = trimmed(text.substr(equals + 1));
    const size_t end = std::min(text.find_first_of(text.starts_with('(') ? ";" : ";\n"), text.size());
    const std::string_view value = trimmed(text.substr(0, end));
    text.remove_prefix(end);
    if (name == "BEGIN_GROUP" || name == "END_GROUP") {
      group = name == "BEGIN_GROUP" ? value.substr(0, kLongestGroup) : "";
    } else {
      visit(group, name, value);
    }
  }
}

Items items_of_rpb(std::string_view text) {
  Items items;
  for_each_statement(text, [&](std::string_view /*group*/, std::string_view name, std::string_view value) {
    const Term* term = std::ranges::find(kTerms, lower_case(name), &Term::name_in_rpb);
    if (term != std::end(kTerms)) items[term->name] = value;
  });
  return items;
}

// Parses a _RPC.TXT, which has lines such as "LINE_OFF: +002953.00 pixels" and "LINE_NUM_COEFF_1: -1.5E-03".
Items items_of_text(std::string_view text) {
  Items items;
  for (const std::string_view line : fields_of(text, "\r\n")) {
    if (const auto parts = fields_of(line, ":="); parts.size() == 2) items[lower_case(parts[0])] = parts[1];
  }
  for (const Term& term : kTerms) {
    for (size_t i = 1; term.count > 1 && i <= term.count; ++i)
      items[term.name] += ' ' + items[fmt::format("{}_{}", term.name, i)];
  }
  return items;
}

// Returns the name of a vendor's XML file from which GDAL would take the RPCs. Maxar's is "scene.XML". Airbus's DIMAP
// has "RPC_scene.XML" for the tiles "IMG_scene_R1C1.TIF" and so on.
std::optional<std::string> xml_with_rpcs(const Sidecars& sidecars) {
  if (const std::string& stem = sidecars.stem(); stem.starts_with("IMG_")) {
    for (const size_t end : {stem.size(), stem.rfind('_')}) {
      const std::string name = "RPC" + stem.substr(3, end - 3) + ".XML";
      if (sidecars.is_other_file(name)) return printable(name);
    }
  }
  const std::shared_ptr<const Source> source = sidecars.open({Suffix::kStem, ".xml"});
  const std::string xml = source ? read_string(*source, 0, std::min<uint64_t>(source->size(), 16 << 20)) : "";
  if (xml.find("<isd") == xml.npos || xml.find("<RPB>") == xml.npos) return std::nullopt;
  return printable(source->name());
}

}  // namespace

std::vector<Suffix> usual_rpc_files() {
  return {{Suffix::kStem, ".RPB"}, {Suffix::kStem, "_RPC.TXT"}, {Suffix::kStem, "_rpc.txt"}};
}

bool set_rpcs(Metadata& metadata, const Items& items) {
  std::vector<double> numbers;
  for (const Term& term : kTerms) {
    const auto item = items.find(term.name);
    const std::string_view text = item != items.end() ? std::string_view(item->second) : numbers.size() < 2 ? "-1" : "";
    const std::vector<double> values = reals_of(text, term.count == 1 ? "," : " \t\r\n(),");
    if (values.size() != term.count) return false;
    numbers.insert(numbers.end(), values.begin(), values.end());
  }
  metadata.set(key::kRpcs, std::move(numbers));
  return true;
}

void read_rpc_files(const Sidecars& sidecars, const Leniency& leniency, Metadata& metadata) {
  std::vector<Suffix> suffixes = usual_rpc_files();
  if (!sidecars.is_remote()) suffixes.push_back({Suffix::kStem, ".rpc"});
  bool found = false;
  for (const Suffix& suffix : suffixes) {
    const std::optional<Sidecars::Text> file = found ? std::nullopt : sidecars.read(suffix);
    if (!file) continue;
    found = set_rpcs(metadata, (suffix.text == ".RPB" ? items_of_rpb : items_of_text)(file->contents));
    const std::string lower = lower_case(file->contents);
    if (!found && (lower.find("line_off") != lower.npos || lower.find("lineoffset") != lower.npos))
      inexact(leniency, "{}: some of its RPCs are missing or invalid, so none are read; mend or remove it", file->name);
  }
  const bool is_placed =
      metadata.contains(key::kRpcs) || metadata.contains(key::kTransform) || metadata.contains(key::kGcps);
  if (const auto xml = is_placed ? std::nullopt : xml_with_rpcs(sidecars)) {
    inexact(leniency,
            "{}: the raster's RPCs are in this file, which is not read; `gdal_translate` moves them into the TIFF",
            *xml);
  }
  if (const auto file = found || !sidecars.is_remote() ? sidecars.read({Suffix::kStem, ".IMD"}) : std::nullopt) {
    for_each_statement(file->contents, [&](std::string_view group, std::string_view name, std::string_view value) {
      set_gdal_item(metadata, fmt::format("{}{}{}", group, group.empty() ? "" : ".", name), {}, "IMD",
                    std::string(value));
    });
  }
}

}  // namespace ferry::tiff
