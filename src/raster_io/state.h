#pragma once

#include <atomic>
#include <functional>

#include "base/limits.h"
#include "formats/tiff/pages.h"
#include "raster/masks.h"
#include "tensorferry/raster.h"

namespace ferry {

struct Raster::State {
  // What a raster shares with its overviews.
  struct File {
    Limits limits;
    std::string version;
    uint64_t page_count = 0;
    bool is_count_certain = true;
    std::string damage;  // Why a directory could not be read, unless the caller has accepted that.
    // For a remote page whose .ovr file is deferred: opens the page again, with that file's overviews.
    std::function<Raster()> open_with_ovr;
    mutable std::atomic<const Raster*> with_ovr = nullptr;  // The result, owned. A mutex would not survive a fork.

    ~File() { delete with_ovr.load(); }
  };

  std::shared_ptr<const File> file;
  std::shared_ptr<const tiff::Page> page;
  size_t level;
  std::optional<Metadata> metadata;  // An overview's own.

  const tiff::Image& image() const { return *page->levels[level].image; }
  // `source` is the raster's. The result has no image if the values of each band alone tell what is valid.
  raster::Mask mask(MaskSource source) const;

  // A sparse raster may be of any size, so the limit holds for what is read of it.
  void check_output(uint64_t bytes) const {
    check_expansion(file->limits, image().name(), image().storage().source->size(), bytes);
  }
};

}  // namespace ferry
