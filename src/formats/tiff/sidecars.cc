#include "formats/tiff/sidecars.h"

#include <algorithm>
#include <filesystem>

#include "base/limits.h"
#include "formats/tiff/placing_files.h"
#include "io/paths.h"
#include "io/sources.h"

namespace ferry::tiff {
namespace {

namespace fs = std::filesystem;

std::string upper_case(std::string text) {
  for (char& c : text) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return text;
}

// As GDAL does, this gives up on a folder of over 1,000 entries. It remembers the last such folder, so that opening
// each of a million chips stays cheap.
std::optional<std::vector<std::string>> names_starting_with(const std::string& folder, const std::string& stem) {
  constexpr size_t kMostListed = 1000;
  thread_local std::optional<std::string> large_folder;
  if (large_folder == folder) return std::nullopt;
  const std::string start = lower_case(stem);
  std::vector<std::string> names;
  std::error_code error;
  size_t count = 0;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (++count > kMostListed) {
      large_folder = folder;
      return std::nullopt;
    }
    const std::string_view path = entry->path().native();
    const std::string_view name = path.substr(path.rfind('/') + 1);
    if (lower_case(name.substr(0, start.size())) == start) names.emplace_back(name);
  }
  std::ranges::sort(names);
  return error ? std::nullopt : std::optional(names);
}

// Whether another image or map shares the stem, and so may own "scene.wld" or "scene.tfw".
bool has_namesake(const fs::path& tiff) {
  constexpr std::string_view kExtensions[] = {".tif", ".tiff", ".gtif", ".btf", ".jpg", ".jpeg", ".png", ".jp2",
                                              ".gif", ".bmp",  ".webp", ".img", ".ntf", ".ecw",  ".sid", ".bil",
                                              ".til", ".asc",  ".vrt",  ".map", ".dat", ".shp"};
  for (const std::string_view extension : kExtensions) {
    for (const std::string& spelling : {std::string(extension), upper_case(std::string(extension))}) {
      const fs::path other = fs::path(tiff).replace_extension(spelling);
      if (path_exists(other) && !same_file(other, tiff)) return true;
    }
  }
  return false;
}

// Any other "scene.xml" is left alone.
bool has_esri_system(const Sidecars& sidecars) {
  Metadata metadata;
  read_esri_metadata(sidecars, metadata);
  return !metadata.empty();
}

}  // namespace

Sidecars::Sidecars(const Place& tiff, OpenFile open_file, const Limits& limits)
    : folder_(tiff.parent()),
      open_file_(std::move(open_file)),
      limits_(limits),
      name_(tiff.file_name()),
      stem_(name_.substr(0, name_.rfind('.'))) {
  if (tiff.is_local()) siblings_ = names_starting_with(folder_of(tiff.name()).string(), stem_);
}

// A TIFF whose extension is in capitals most likely has its sidecars so, but for those that GDAL writes.
std::string Sidecars::name_for(const Ending& ending) const {
  if (ending.base == Ending::kName) return name_ + ending.text;
  const std::string extension = name_.substr(stem_.size());
  return stem_ + (extension != lower_case(extension) ? upper_case(ending.text) : ending.text);
}

void Sidecars::expect(const std::vector<Ending>& endings) const {
  if (!folder_ || folder_->is_local()) return;
  std::vector<std::string> names(endings.size());
  std::ranges::transform(endings, names.begin(), [this](const Ending& ending) { return name_for(ending); });
  folder_->expect(names);
}

std::optional<std::string> Sidecars::find(const Ending& ending) const {
  if (!folder_) return std::nullopt;
  const std::string& base = ending.base == Ending::kName ? name_ : stem_;
  std::vector<std::string> names{name_for(ending)};
  const bool any_case = !is_remote() && !ending.text.ends_with(".aux.xml");  // GDAL opens that by its exact name.
  if (any_case) names.insert(names.end(), {base + lower_case(ending.text), base + upper_case(ending.text)});
  if (siblings_) {
    // Beside both "a.tif" and "A.tif", each has only the sidecars that are spelled like it.
    const bool is_alone = std::ranges::count(*siblings_, lower_case(name_), lower_case) <= 1;
    const std::string wanted = lower_case(names[0]);
    for (const std::string& sibling : *siblings_) {
      if (any_case && lower_case(sibling) == wanted && (is_alone || sibling.starts_with(base)))
        names.push_back(sibling);
    }
    if (std::ranges::count(*siblings_, wanted, lower_case) == 0) return std::nullopt;
  }
  const auto found = std::ranges::find_if(
      names, [&](const std::string& name) { return name != name_ && (*folder_ / name).is_file(); });
  return found != names.end() ? std::optional(*found) : std::nullopt;
}

std::shared_ptr<const Source> Sidecars::open(const Ending& ending) const {
  const std::optional<std::string> name = find(ending);
  const std::shared_ptr<const Source> source = name ? open_file_(*name) : nullptr;
  return source && source->size() != 0 ? source : nullptr;
}

std::optional<Sidecars::Text> Sidecars::read(const Ending& ending) const {
  const std::shared_ptr<const Source> source = open(ending);
  if (!source) return std::nullopt;
  check_header_size(limits_, source->name(), source->size());
  return Text{printable(source->name()), text_file_as_utf8(read_string(*source, 0, source->size()))};
}

std::vector<Ending> Sidecars::world_files() const {
  const std::string extension = lower_case(name_.substr(stem_.size()));
  if (extension.size() < 3) return {{Ending::kStem, ".wld"}};
  return {{Ending::kStem, {'.', extension[1], extension.back(), 'w'}},
          {Ending::kStem, extension + 'w'},
          {Ending::kStem, ".wld"}};
}

std::vector<std::string> stale_sidecars(const std::string& path) {
  const Place tiff(path);
  const Sidecars sidecars(tiff, [&](const std::string& name) { return (tiff.parent() / name).open(); }, {});
  std::vector<Ending> endings{{Ending::kName, ".aux.xml"}, {Ending::kName, ".aux"}};
  for (std::string ending : {"", ".msk"}) {
    while (true) {
      if (!ending.empty())
        endings.insert(endings.end(), {{Ending::kName, ending}, {Ending::kName, ending + ".aux.xml"}});
      ending += ".ovr";
      if (!sidecars.find({Ending::kName, ending})) break;
    }
  }
  // With no TIFF to replace, a world file is there for the new one.
  if (path_exists(path) && !has_namesake(path)) {
    std::ranges::copy(sidecars.world_files(), std::back_inserter(endings));
    for (const char* ending : {".RPB", "_RPC.TXT", ".rpc", ".IMD"}) endings.push_back({Ending::kStem, ending});
    if (has_raster_tab(sidecars)) endings.push_back({Ending::kStem, ".tab"});
    if (is_erdas_aux(sidecars.open({Ending::kStem, ".aux"})))
      endings.insert(endings.end(), {{Ending::kStem, ".aux"}, {Ending::kStem, ".rrd"}});
    if (has_esri_system(sidecars)) endings.push_back({Ending::kStem, ".xml"});
  }
  std::vector<std::string> paths;
  for (const Ending& ending : endings) {
    if (const std::optional<std::string> name = sidecars.find(ending)) paths.push_back((tiff.parent() / *name).name());
  }
  return paths;
}

}  // namespace ferry::tiff
