// Assembles a page as GDAL's GTiff driver does. The page's own tags come first, and sidecars then override them. Its
// overviews and masks come from the subfiles in the TIFF, or else from .ovr and .msk files, and are paired by size.
#include "formats/tiff/pages.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/fail.h"
#include "base/limits.h"
#include "formats/tiff/chain.h"
#include "formats/tiff/geo/geo.h"
#include "formats/tiff/parts.h"
#include "formats/tiff/sidecars/sidecars.h"
#include "raster/masks.h"

namespace ferry::tiff {
namespace {

using SizeKey = std::pair<uint64_t, uint64_t>;
SizeKey key_of(const Storage& storage) { return {storage.grid.size.width, storage.grid.size.height}; }

// A thumbnail has the same flag as an overview, but often differs from the image in its dtype or number of bands.
bool is_overview(const Storage& reduced, const Storage& full) {
  return reduced.grid.bands == full.grid.bands && reduced.rows.dtype == full.rows.dtype &&
         reduced.grid.size.height <= full.grid.size.height && reduced.grid.size.width <= full.grid.size.width;
}

bool is_mask(const Storage& mask, const Storage& full) {
  return mask.rows.dtype == DType::kU8 && (mask.grid.bands == 1 || mask.grid.bands == full.grid.bands);
}

std::optional<Storage> storage_if_supported(const Directory& directory) try {
  return Storage(directory, fmt::format("the directory at byte {}", directory.offset()));
} catch (const UnsupportedError&) {
  return std::nullopt;
}

std::vector<Suffix> georef_suffixes(const Sidecars& sidecars) {
  std::vector<Suffix> suffixes = sidecars.world_files();
  suffixes.push_back({Suffix::kStem, ".tab"});
  return suffixes;
}

// Reads the .tab or the world file. On a server, the suffixes are first tried in the letter case of the TIFF's
// extension, and in the other case only if that finds nothing.
Metadata georef_of(const Sidecars& sidecars, const Leniency& leniency) {
  Metadata georef;
  read_georef_file(sidecars, leniency, georef);
  if (georef.empty() && sidecars.is_remote()) {
    const Sidecars other = sidecars.in_other_case();
    other.expect(georef_suffixes(other));
    read_georef_file(other, leniency, georef);
  }
  return georef;
}

// Merges the keys from a .tab or a world file into `metadata`. A transform among them removes the TIFF's control
// points, and a CRS among them replaces the TIFF's.
void apply_georef(const Metadata& georef, Metadata& metadata) {
  if (georef.contains(key::kTransform)) metadata.erase(key::kGcps);
  if (georef.contains(key::kWkt)) set_crs(metadata, "");
  for (const auto& [name, value] : georef) metadata.set(name, value);
}

}  // namespace

// The overviews and the masks of one page.
class Pages::Subfiles {
 public:
  Subfiles(const Storage& full, Damage& damage) : full_(full), damage_(damage) {}

  bool has_overviews() const { return !overviews_.empty(); }
  bool has_mask() const { return masks_.contains(key_of(full_)); }

  void add(const Directory& directory, bool as_mask) {
    std::optional<Storage> storage;
    damage_.attempt([&] { storage = storage_if_supported(directory); });
    if (!storage) return;
    const SizeKey key = key_of(*storage);
    if (as_mask || (flags_of(directory) & kMaskFlag) != 0) {
      if (is_mask(*storage, full_)) masks_.try_emplace(key, std::move(*storage));
    } else if (is_overview(*storage, full_) && (storage->source == full_.source || key != key_of(full_))) {
      overviews_.emplace(key, std::move(*storage));
    }
  }

  // Adds every directory of a .ovr or .msk file.
  void add_all(Chain& chain, bool as_masks) {
    for (size_t i = 0; i < chain.page_count(); ++i) {
      add(chain.page(i), as_masks);
      for (const Directory& directory : chain.subfiles(i)) add(directory, as_masks);
    }
  }

  std::vector<Level> levels(size_t page, const Metadata& metadata) const {
    const std::string of_page = page == 0 ? "" : fmt::format(" of page {}", page);
    const raster::BandNodata nodata = band_nodata_of(metadata);
    const std::vector<Number> color = nodata_color_of(metadata, full_.grid.bands);
    std::vector<Level> levels;
    const auto add_level = [&](Storage storage) {
      const SizeKey key = key_of(storage);
      const size_t index = levels.size();
      if (index != 0) storage.label = fmt::format("overview {}{}", index - 1, of_page);
      Level level{std::make_shared<Image>(std::move(storage), nodata, part_prefix(page, index))};
      if (const auto found = masks_.find(key); found != masks_.end() && has_mask()) {
        Storage mask = found->second;
        mask.label = index == 0 ? "the mask" + of_page : fmt::format("the mask of width {}{}", key.first, of_page);
        level.mask = std::make_shared<Image>(std::move(mask), raster::BandNodata());
      } else if (has_mask()) {
        level.mask = raster::downsampled_mask(levels[0].mask, level.image->grid().size);
      } else if (!color.empty()) {
        level.color_key = raster::color_key_mask(level.image, color);
      }
      levels.push_back(std::move(level));
    };
    add_level(full_);
    for (const auto& [key, storage] : overviews_) add_level(storage);
    return levels;
  }

 private:
  const Storage& full_;
  Damage& damage_;
  std::multimap<SizeKey, Storage, std::greater<>> overviews_;
  std::map<SizeKey, Storage> masks_;
};

// An overview covers the same ground as its image, so its pixels are seldom exactly 2^n times as large.
std::pair<double, double> Page::reduction(size_t level) const {
  const Size full = levels[0].image->grid().size;
  const Size size = levels[level].image->grid().size;
  return {static_cast<double>(full.height) / static_cast<double>(size.height),
          static_cast<double>(full.width) / static_cast<double>(size.width)};
}

Pages::Pages(std::shared_ptr<const Source> source, const OpenOptions& options, Sidecars sidecars, Damage::Policy policy)
    : options_(options),
      sidecars_(std::move(sidecars)),
      damage_(policy, options.on_warning),
      chain_(std::move(source), options, damage_) {
  for (size_t directory = 0; directory < chain_.page_count(); ++directory) {
    // A file can have several stacks (see stacks.cc), as tifffile writes them, but then its first directory is a stack
    // too. So later directories are checked only in that case.
    const bool may_be_stack = directory == 0 || starts_[0].frame_bytes != 0;
    const Stack stack = may_be_stack ? stack_of(chain_, directory) : Stack();
    starts_.push_back({count_, directory, stack.frame_bytes});
    count_ = saturating_add(count_, stack.frames);
    check_tensor_count(options.limits, chain_.source().name(), count_);
  }
}

Pages::Tags Pages::tags_of(const Start& start, std::string label) {
  if (stack_ && stack_->directory == start.directory) {
    stack_->storage.label = std::move(label);
    return *stack_;
  }
  const Directory directory = chain_.page(start.directory);
  Storage storage(directory, std::move(label));
  Metadata metadata = read_metadata(directory, storage);
  Tags tags{start.directory, std::move(storage), std::move(metadata)};
  if (start.frame_bytes != 0) stack_ = tags;
  return tags;
}

Page Pages::read(size_t index, OvrFiles ovr_files) {
  const Start& start = *(std::ranges::upper_bound(starts_, index, {}, &Start::page) - 1);
  auto [main, full, metadata] = tags_of(start, index == 0 ? "" : fmt::format("page {}", index));
  full.frame_offset = (index - start.page) * start.frame_bytes;

  Subfiles subfiles(full, damage_);
  if (index == start.page) {
    for (const Directory& directory : chain_.subfiles(main)) subfiles.add(directory, false);
  }
  const bool wants_mask = index == 0 && !subfiles.has_mask();
  const bool lacks_overviews = index == 0 && !subfiles.has_overviews();
  const bool is_deferred = lacks_overviews && ovr_files == OvrFiles::kDefer;
  const bool with_overviews = ovr_files != OvrFiles::kSkip && !is_deferred;
  const bool wants_overviews = lacks_overviews && with_overviews;
  expect_sidecars(metadata, wants_mask, wants_overviews);
  apply_sidecars(index, full, metadata);
  if (wants_overviews) add_overview_files("", false, subfiles);
  if (wants_mask) add_mask_file(full, subfiles);
  if (wants_mask && with_overviews && subfiles.has_mask()) add_overview_files(".msk", true, subfiles);
  std::vector<Level> levels = subfiles.levels(index, metadata);
  return {std::move(levels), std::move(metadata), is_deferred};
}

// Requests from a server, all at once, the sidecars that could still matter given the TIFF's own tags.
void Pages::expect_sidecars(const Metadata& metadata, bool wants_mask, bool wants_overviews) const {
  if (!sidecars_.is_remote() || pam_) return;
  std::vector<Suffix> suffixes;
  if (!metadata.contains(key::kTransform)) suffixes = georef_suffixes(sidecars_);
  suffixes.insert(suffixes.end(), {{Suffix::kName, ".aux.xml"}, {Suffix::kStem, ".xml"}});
  if (wants_mask) suffixes.push_back({Suffix::kName, ".msk"});
  if (wants_overviews) suffixes.push_back({Suffix::kName, ".ovr"});
  sidecars_.expect(suffixes);
}

// Applies the sidecars in rising order of precedence, so that later ones override earlier ones.
void Pages::apply_sidecars(size_t index, const Storage& storage, Metadata& metadata) {
  const Leniency leniency = Leniency::of(options_);
  if (!pam_) pam_.emplace(sidecars_, leniency);
  if (!metadata.contains(key::kTransform)) {
    if (!georef_file_) georef_file_ = georef_of(sidecars_, leniency);
    apply_georef(*georef_file_, metadata);
  }
  const bool is_local = !sidecars_.is_remote();
  if (index == 0 && !metadata.contains(key::kWkt)) read_esri_metadata(sidecars_, metadata);
  if (index == 0 && (is_local || !(metadata.contains(key::kTransform) || metadata.contains(key::kRpcs)))) {
    sidecars_.expect(usual_rpc_files());
    read_rpc_files(sidecars_, leniency, metadata);
  }
  pam_->apply(index, storage, metadata);
  if (index != 0 || !is_local || pam_->exists()) return;
  if (const std::optional<ErdasAux> aux = read_erdas_aux(sidecars_, storage.grid))
    aux->apply(storage.rows.dtype, leniency, metadata);
}

// GDAL uses a .msk file only if its INTERNAL_MASK_FLAGS items say which bands it is for.
void Pages::add_mask_file(const Storage& full, Subfiles& subfiles) {
  const std::shared_ptr<const Source> source = sidecars_.open_tiff({Suffix::kName, ".msk"});
  if (!source) return;
  damage_.attempt([&] {
    Chain chain(source, options_, damage_);
    if (chain.page(0).text(Tag::kGdalMetadata).find("INTERNAL_MASK_FLAGS_") == std::string::npos) return;
    subfiles.add_all(chain, true);
    if (!subfiles.has_mask()) {
      fail_in(*source, "this mask does not fit its image, of shape {}; it may be left from an older file, so remove it",
              format_shape(full.grid.shape()));
    }
  });
}

// The overviews in a .ovr may have further ones in a .ovr.ovr.
void Pages::add_overview_files(std::string suffix, bool of_mask, Subfiles& subfiles) {
  constexpr int kMostFiles = 16;
  for (int i = 0; i < kMostFiles; ++i) {
    suffix += ".ovr";
    const std::shared_ptr<const Source> source = sidecars_.open_tiff({Suffix::kName, suffix});
    if (!source) return;
    size_t images = 0;
    damage_.attempt([&] {
      Chain chain(source, options_, damage_);
      subfiles.add_all(chain, of_mask);
      images = chain.page_count() + chain.subfiles(0).size();
    });
    if (images != 1 || !subfiles.has_overviews()) return;
  }
}

}  // namespace ferry::tiff
