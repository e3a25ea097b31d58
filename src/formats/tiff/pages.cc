#include "formats/tiff/pages.h"

#include <algorithm>
#include <map>
#include <unordered_set>
#include <utility>

#include "base/fail.h"
#include "base/limits.h"
#include "formats/tiff/geo.h"

namespace ferry::tiff {
namespace {

uint64_t flags_of(const Directory& directory) {
  const uint64_t old_flags = directory.integer(Tag::kSubfileType) == 2 ? kReducedFlag : 0;
  return directory.integer(Tag::kNewSubfileType).value_or(old_flags) & (kReducedFlag | kMaskFlag);
}

// Largest first.
using SizeKey = std::pair<uint64_t, uint64_t>;
SizeKey key_of(const Storage& storage) { return {storage.grid.size.width, storage.grid.size.height}; }

// A thumbnail is flagged as an overview too, but is often of another type.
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

}  // namespace

template <class Read>
bool Pages::unless_damaged(Read read) const try {
  read();
  return true;
} catch (const FormatError& error) {
  if (damage_ == Damage::kRefuse || offsets_.empty()) throw;
  warn(parser_.options().on_warning, "overviews, masks or pages are missing, and the rest is read: {}", error.what());
  return false;
}

Pages::Pages(std::shared_ptr<const Source> source, const OpenOptions& options, Damage damage)
    : parser_(std::move(source), options), damage_(damage) {
  const std::string name = parser_.source()->name();
  std::unordered_set<uint64_t> seen;
  for (uint64_t offset = parser_.first_directory(); offset != 0;) {
    if (!seen.insert(offset).second)
      fail_in(*parser_.source(), "the directories (IFDs) form a loop, back to the one at byte {}", offset);
    check_tensor_count(options.limits, name, seen.size());
    const auto take_next = [&] {
      const Directory directory(parser_, offset);
      if (offsets_.empty() || flags_of(directory) == 0) starts_.push_back(offsets_.size());
      offsets_.push_back(std::exchange(offset, directory.next()));
    };
    if (!unless_damaged(take_next)) break;
  }
}

// Those that follow the page in the chain, and those that hang from it. Writers both list the latter and chain them.
std::vector<Directory> Pages::companions(size_t index, const Directory& main) {
  std::vector<Directory> found;
  std::unordered_set<uint64_t> seen{0, main.offset()};
  const size_t end = index + 1 < starts_.size() ? starts_[index + 1] : offsets_.size();
  for (size_t i = starts_[index] + 1; i < end; ++i) {
    seen.insert(offsets_[i]);
    found.emplace_back(parser_, offsets_[i]);
  }
  unless_damaged([&] {
    for (uint64_t offset : main.integers(Tag::kSubDirectories)) {
      while (seen.insert(offset).second) {
        Directory directory(parser_, offset);
        if (flags_of(directory) == 0) break;
        offset = found.emplace_back(std::move(directory)).next();
      }
    }
  });
  return found;
}

Page Pages::read(size_t index) {
  const Directory main(parser_, offsets_[starts_[index]]);
  const std::string of_page = index == 0 ? "" : fmt::format(" of page {}", index);
  Storage full(main, index == 0 ? "" : of_page.substr(4));
  Page page{{}, read_metadata(main, full)};
  const std::optional<Number> nodata = nodata_of(page.metadata);

  std::multimap<SizeKey, Storage, std::greater<>> overviews;
  std::map<SizeKey, std::shared_ptr<const Image>> masks;
  for (const Directory& directory : companions(index, main)) {
    std::optional<Storage> storage;
    unless_damaged([&] { storage = storage_if_supported(directory); });
    if (!storage) continue;
    const SizeKey key = key_of(*storage);
    if ((flags_of(directory) & kMaskFlag) == 0) {
      if (is_overview(*storage, full)) overviews.emplace(key, std::move(*storage));
    } else if (is_mask(*storage, full)) {
      storage->label =
          key == key_of(full) ? "the mask" + of_page : fmt::format("the mask of width {}{}", key.first, of_page);
      masks.try_emplace(key, std::make_shared<Image>(std::move(*storage), std::nullopt));
    }
  }

  const auto add_level = [&](Storage& storage) {
    const std::shared_ptr<const Image> mask = masks[key_of(storage)];
    page.levels.push_back({std::make_shared<Image>(std::move(storage), nodata), mask});
  };
  add_level(full);
  for (auto& [key, storage] : overviews) {
    storage.label = fmt::format("overview {}{}", page.levels.size() - 1, of_page);
    add_level(storage);
  }
  return page;
}

}  // namespace ferry::tiff
