// Handles the sidecars that already exist where a TIFF is about to be written.
#include <algorithm>

#include "base/text.h"
#include "formats/tiff/cog.h"
#include "formats/tiff/geo/geo.h"
#include "formats/tiff/geo/keys.h"
#include "formats/tiff/geo/wkt.h"
#include "formats/tiff/sidecars/sidecars.h"
#include "io/paths.h"
#include "raster/sample.h"

namespace ferry::tiff {
namespace {

constexpr std::string_view kTiffExtensions[] = {".tif", ".tiff", ".TIF", ".TIFF"};
constexpr std::string_view kSidecarExtensions[] = {".tfw", ".tifw", ".tiffw", ".wld", ".tab", ".xml", ".aux",
                                                   ".rrd", ".rpb",  ".rpc",   ".imd", ".prj", ".ovr", ".msk"};

// Splits a file name before its last dot. A dot that starts the name is part of the stem.
std::pair<std::string, std::string> split_extension(const std::string& name) {
  const size_t dot = name.rfind('.');
  const size_t end = dot == 0 || dot == std::string::npos ? name.size() : dot;
  return {name.substr(0, end), name.substr(end)};
}

// Whether another file has the TIFF's stem in any letter case, as "scene.png" does, and so may own "scene.wld".
// `only_tiffs` counts only other TIFFs, for sidecars such as "scene.tfw" that only a TIFF can own.
bool has_namesake(const std::string& tiff, bool only_tiffs) {
  const std::string folder = folder_of(tiff);
  const std::string own_name = Place(tiff).file_name();
  const std::string stem = split_extension(own_name).first;
  std::optional<std::vector<std::string>> names = names_starting_with(folder, stem);
  if (!names && only_tiffs) {
    return std::ranges::any_of(kTiffExtensions, [&](std::string_view extension) {
      const std::string other = join_path(folder, stem + std::string(extension));
      return path_exists(other) && !same_file(other, tiff);
    });
  }
  if (!names) names = list_folder(folder);
  const bool is_listed = std::ranges::count(*names, own_name) != 0;
  return std::ranges::any_of(*names, [&](const std::string& name) {
    const auto [other_stem, extension] = split_extension(lower_case(name));
    if (other_stem != lower_case(stem) || name == own_name) return false;
    const bool may_own = only_tiffs ? std::ranges::count(kTiffExtensions, extension) != 0
                                    : std::ranges::count(kSidecarExtensions, extension) == 0;
    const std::string other = join_path(folder, name);
    return may_own && !is_folder(other) && (is_listed || !same_file(other, tiff));
  });
}

// Returns the sidecars of `path` as they will be once the files in `removed` are gone.
Sidecars sidecars_of(const std::string& path, std::vector<std::string> removed, const Leniency& leniency) {
  const Place tiff(path);
  auto open = [folder = tiff.parent(), removed = std::move(removed)](const std::string& name) {
    const Place file = folder / name;
    return std::ranges::count(removed, file.name()) == 0 ? file.open() : nullptr;
  };
  return {tiff, std::move(open), {.on_warning = leniency.on_warning, .allow_inexact = leniency.allow_inexact}};
}

// Returns the stale sidecars that are named after the stem, such as "scene.tfw", unless another file may own them.
// Esri's "scene.xml" is never stale, since it holds descriptions that people wrote.
std::vector<Suffix> stale_by_stem(const std::string& path, const Sidecars& sidecars) {
  std::vector<Suffix> own = sidecars.world_files();
  std::vector<Suffix> shared{own.back()};
  own.pop_back();
  for (const char* suffix : {".RPB", "_RPC.TXT", ".rpc", ".IMD"}) shared.push_back({Suffix::kStem, suffix});
  if (has_raster_tab(sidecars)) shared.push_back({Suffix::kStem, ".tab"});
  if (is_erdas_aux(sidecars.open({Suffix::kStem, ".aux"})))
    shared.insert(shared.end(), {{Suffix::kStem, ".aux"}, {Suffix::kStem, ".rrd"}});

  const auto exists = [&](const Suffix& suffix) { return sidecars.find(suffix).has_value(); };
  std::vector<Suffix> stale;
  if (std::ranges::any_of(own, exists) && !has_namesake(path, true)) stale = own;
  if (std::ranges::any_of(shared, exists) && !has_namesake(path, false))
    stale.insert(stale.end(), shared.begin(), shared.end());
  return stale;
}

std::optional<uint32_t> code_in(const Metadata& metadata) {
  if (const std::optional<uint32_t> code = value_of<uint32_t>(metadata, key::kEpsg)) return code;
  if (const auto wkt = metadata.get<std::string>(key::kWkt)) return codes_of(*wkt).horizontal;
  return geo_keys_of(metadata).epsg();
}

}  // namespace

std::vector<std::string> stale_sidecars(const std::string& path) {
  const Sidecars sidecars = sidecars_of(path, {}, {.allow_inexact = true});
  // Sidecars that are named after the stem are stale only if a TIFF is being replaced. Otherwise a file such as
  // "scene.tfw" is taken to be meant for the new TIFF.
  std::vector<Suffix> suffixes = path_exists(path) ? stale_by_stem(path, sidecars) : std::vector<Suffix>();
  suffixes.insert(suffixes.end(), {{Suffix::kName, ".aux.xml"}, {Suffix::kName, ".aux"}});
  for (std::string suffix : {"", ".msk"}) {
    while (true) {
      if (!suffix.empty())
        suffixes.insert(suffixes.end(), {{Suffix::kName, suffix}, {Suffix::kName, suffix + ".aux.xml"}});
      suffix += ".ovr";
      if (!sidecars.find({Suffix::kName, suffix})) break;
    }
  }
  std::vector<std::string> paths;
  for (const Suffix& suffix : suffixes) {
    if (const std::optional<std::string> name = sidecars.find(suffix))
      paths.push_back((Place(path).parent() / *name).name());
  }
  return paths;
}

void check_kept_sidecars(const std::string& path, const CogPlan& plan, const Metadata& written,
                         const Leniency& leniency) {
  const Sidecars kept = sidecars_of(path, stale_sidecars(path), leniency);
  // These calls are made only for their check. The TIFF's own .msk and .ovr count as removed, so `open_tiff` can find
  // only those of a TIFF whose name differs in letter case, and it refuses them.
  if (!plan.has_mask) kept.open_tiff({Suffix::kName, ".msk"});
  if (plan.levels.size() == 1) kept.open_tiff({Suffix::kName, ".ovr"});
  const auto refuse = [&](std::string_view file, std::string_view what) {
    inexact(leniency,
            "{}: the {} of the same stem would give the output another {}; move that file, or write to another name",
            printable(path), file, what);
  };
  // A sidecar may supply georeferencing that the new TIFF lacks, unless the sidecar is foreign: left from a TIFF that
  // is being replaced, or perhaps owned by another file with the same stem.
  const auto is_foreign = [&] { return path_exists(path) || has_namesake(path, false); };

  Leniency quiet;  // GDAL ignores a damaged sidecar.
  quiet.allow_inexact = true;
  Metadata given;
  if (!written.contains(key::kTransform)) read_georef_file(kept, quiet, given);
  const bool has_points = written.contains(key::kGcps);
  const bool moves =
      given.contains(key::kTransform) || list_of<double>(given, key::kGcps) != list_of<double>(written, key::kGcps);
  if (!given.empty() && moves && (has_points || is_foreign())) refuse("world file or .tab", "place");

  Metadata esri;
  read_esri_metadata(kept, esri);
  const bool has_crs = written.contains(key::kEpsg) || written.contains(key::kWkt) || geo_keys_of(written).has_crs();
  const bool is_same = code_in(esri) ? code_in(esri) == code_in(written)
                                     : esri.get<std::string>(key::kWkt) == written.get<std::string>(key::kWkt);
  if (!esri.empty() && !is_same && (has_crs || is_foreign())) refuse("Esri .xml", "coordinate system");

  Metadata sensor;
  read_rpc_files(kept, quiet, sensor);
  if (sensor.contains(key::kRpcs) && list_of<double>(sensor, key::kRpcs) != list_of<double>(written, key::kRpcs) &&
      (written.contains(key::kRpcs) || (!written.contains(key::kTransform) && !has_points && is_foreign())))
    refuse("RPC file", "sensor model");

  const std::optional<ErdasAux> aux = read_erdas_aux(kept, plan.levels[0]);
  const auto changes_nodata = [&](const ErdasAux::Band& band) {
    return band.nodata && (!plan.nodata || raster::as_double(*plan.nodata) != band.nodata);
  };
  if (aux && aux->has_georeferencing) refuse("Erdas .aux", "place");
  if (aux && std::ranges::any_of(aux->bands, changes_nodata)) refuse("Erdas .aux", "nodata value");
}

}  // namespace ferry::tiff
