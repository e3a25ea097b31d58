#include "formats/tiff/chain.h"

#include <unordered_set>

#include "base/fail.h"
#include "base/limits.h"

namespace ferry::tiff {

uint64_t flags_of(const Directory& directory) {
  const uint64_t old_flags = directory.integer(Tag::kSubfileType) == 2 ? kReducedFlag : 0;
  return directory.integer(Tag::kNewSubfileType).value_or(old_flags) & (kReducedFlag | kMaskFlag);
}

// An overview or a mask belongs to the page that it follows in the chain, or whose SubIFDs tag lists it. A full image
// among the SubIFDs, such as a raw photograph under its preview, counts as a page after those of the main chain.
Chain::Chain(std::shared_ptr<const Source> source, const OpenOptions& options, Damage& damage)
    : parser_(std::move(source), options) {
  const std::string name = parser_.source()->name();
  std::unordered_set<uint64_t> seen;
  std::vector<std::pair<size_t, Directory>> parents;
  // Records the directory at `offset` as a new page, or as an overview or mask of page `owner`. Returns the offset of
  // the next directory.
  const auto take = [&](uint64_t offset, size_t owner) {
    check_tensor_count(options.limits, name, seen.size());
    const Directory directory(parser_, offset);
    if (!pages_.empty() && flags_of(directory) != 0) {
      pages_[owner].subfiles.push_back(offset);
    } else {
      if (directory.find(Tag::kSubIfds) != nullptr) parents.emplace_back(pages_.size(), directory);
      pages_.push_back({offset});
    }
    return directory.next();
  };

  seen.insert(parser_.first_directory());
  for (uint64_t offset = take(parser_.first_directory(), 0); offset != 0 && is_whole_;) {
    if (!seen.insert(offset).second)
      fail_in(*parser_.source(), "the directories (IFDs) form a loop, back to the one at byte {}", offset);
    is_whole_ = damage.attempt([&] { offset = take(offset, pages_.size() - 1); });
  }
  // Some writers list every SubIFD in the tag, and others chain them, so both links are followed.
  for (size_t i = 0; i < parents.size(); ++i) {  // NOLINT(modernize-loop-convert): `take` grows `parents`.
    const size_t owner = parents[i].first;
    is_whole_ &= damage.attempt([&] {
      for (uint64_t offset : parents[i].second.integers(Tag::kSubIfds)) {
        while (offset != 0 && seen.insert(offset).second) offset = take(offset, owner);
      }
    });
  }
}

std::vector<Directory> Chain::subfiles(size_t index) {
  std::vector<Directory> found;
  for (const uint64_t offset : pages_[index].subfiles) found.emplace_back(parser_, offset);
  return found;
}

}  // namespace ferry::tiff
