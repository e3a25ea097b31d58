#include "formats/tiff/sidecars/sidecars.h"

#include <algorithm>

#include "base/limits.h"
#include "base/text.h"
#include "formats/tiff/detect.h"
#include "formats/tiff/directory.h"
#include "io/paths.h"
#include "io/sources.h"

namespace ferry::tiff {
namespace {

std::string upper_case(std::string text) {
  for (char& c : text) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return text;
}

}  // namespace

// As GDAL does, this gives up on a folder of over 1,000 entries. Each thread remembers the last such folder, so that
// opening a million small TIFFs in one folder does not start a listing for each.
std::optional<std::vector<std::string>> names_starting_with(const std::string& folder, const std::string& stem) {
  constexpr size_t kMostListed = 1000;
  thread_local size_t large_folder_hash = 0;
  const size_t hash = std::hash<std::string>()(absolute_path(folder));
  if (hash == large_folder_hash) return std::nullopt;
  const std::string start = lower_case(stem);
  std::vector<std::string> names;
  size_t count = 0;
  const std::error_code error = visit_folder(folder, [&](std::string_view name) {
    if (lower_case(name.substr(0, start.size())) == start) names.emplace_back(name);
    return ++count <= kMostListed;
  });
  if (count > kMostListed) {
    large_folder_hash = hash;
    return std::nullopt;
  }
  std::ranges::sort(names);
  return error ? std::nullopt : std::optional(names);
}

Sidecars::Sidecars(const Place& tiff, OpenFile open_file, const OpenOptions& options)
    : folder_(tiff.parent()),
      open_file_(std::move(open_file)),
      limits_(options.limits),
      leniency_(Leniency::of(options)),
      name_(tiff.file_name()),
      stem_(name_.substr(0, name_.rfind('.'))) {
  in_capitals_ = name_.substr(stem_.size()) != lower_case(name_.substr(stem_.size()));
  if (tiff.is_local()) siblings_ = names_starting_with(folder_of(tiff.name()), stem_);
  if (!siblings_) return;
  // On a case-insensitive file system, the listing may spell the TIFF's own name differently from `name_`. That entry
  // must not count as another file.
  const bool is_listed = std::ranges::count(*siblings_, name_) != 0;
  is_alone_ = std::ranges::none_of(*siblings_, [&](const std::string& sibling) {
    return sibling != name_ && lower_case(sibling) == lower_case(name_) &&
           (is_listed || !same_file((*folder_ / sibling).name(), tiff.name()));
  });
}

Sidecars Sidecars::in_other_case() const {
  Sidecars other = *this;
  other.in_capitals_ = !in_capitals_;
  return other;
}

bool Sidecars::is_other_file(const std::string& name) const {
  return folder_ && path_inside("", name) == name && lower_case(name) != lower_case(name_) &&
         (*folder_ / name).is_file();
}

// Returns the likeliest spelling of a sidecar's name. A suffix after the stem is in capitals if the TIFF's extension
// is. ".xml" and the suffixes after the whole name stay in lower case, as GDAL and ArcGIS write them.
std::string Sidecars::name_for(const Suffix& suffix) const {
  if (suffix.base == Suffix::kName) return name_ + suffix.text;
  return stem_ + (in_capitals_ && suffix.text != ".xml" ? upper_case(suffix.text) : suffix.text);
}

void Sidecars::expect(const std::vector<Suffix>& suffixes) const {
  if (!folder_ || folder_->is_local()) return;
  std::vector<std::string> names(suffixes.size());
  std::ranges::transform(suffixes, names.begin(), [this](const Suffix& suffix) { return name_for(suffix); });
  folder_->expect(names);
}

std::optional<std::string> Sidecars::find(const Suffix& suffix, bool stem_in_any_case) const {
  if (!folder_) return std::nullopt;
  const std::string& base = suffix.base == Suffix::kName ? name_ : stem_;
  std::vector<std::string> names{name_for(suffix)};
  const bool any_case = !is_remote() && !suffix.text.ends_with(".aux.xml");  // GDAL needs an .aux.xml's exact name.
  if (any_case) names.insert(names.end(), {base + lower_case(suffix.text), base + upper_case(suffix.text)});
  if (siblings_) {
    const std::string wanted = lower_case(names[0]);
    for (const std::string& sibling : *siblings_) {
      if (any_case && lower_case(sibling) == wanted && (stem_in_any_case || sibling.starts_with(base)))
        names.push_back(sibling);
    }
    if (std::ranges::count(*siblings_, wanted, lower_case) == 0) return std::nullopt;
  }
  const auto found = std::ranges::find_if(
      names, [&](const std::string& name) { return name != name_ && (*folder_ / name).is_file(); });
  return found != names.end() ? std::optional(*found) : std::nullopt;
}

std::shared_ptr<const Source> Sidecars::open(const Suffix& suffix, bool only_tiff) const {
  const std::optional<std::string> own = find(suffix);
  const std::optional<std::string> name = own || is_alone_ ? own : find(suffix, true);
  std::shared_ptr<const Source> source = name ? open_file_(*name) : nullptr;
  if (!source || source->size() == 0) return nullptr;
  if (only_tiff && !starts_tiff(read_string(*source, 0, std::min<uint64_t>(source->size(), 16)))) return nullptr;
  if (own) return source;
  inexact(leniency_, "{}: GDAL applies this to {} too, though it belongs to a name in another case; rename one TIFF",
          printable(source->name()), quote(name_));
  return nullptr;
}

std::optional<Sidecars::Text> Sidecars::read(const Suffix& suffix) const {
  const std::shared_ptr<const Source> source = open(suffix);
  if (!source) return std::nullopt;
  check_header_size(limits_, source->name(), source->size());
  return Text{printable(source->name()), text_file_as_utf8(read_string(*source, 0, source->size()))};
}

std::vector<Suffix> Sidecars::world_files() const {
  const std::string extension = lower_case(name_.substr(stem_.size()));
  if (extension.size() < 3) return {{Suffix::kStem, ".wld"}};
  return {{Suffix::kStem, {'.', extension[1], extension.back(), 'w'}},
          {Suffix::kStem, extension + 'w'},
          {Suffix::kStem, ".wld"}};
}

}  // namespace ferry::tiff
