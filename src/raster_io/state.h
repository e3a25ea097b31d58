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
    std::string damage;  // The error from a damaged directory. Empty if there is none, or the caller has allowed it.
    // For a remote page whose .ovr file is deferred: opens the page again, with that file's overviews.
    std::function<Raster()> open_with_ovr;
    // Owns the result of `open_with_ovr`, once there is one. It is atomic because a locked mutex would not survive a
    // fork.
    mutable std::atomic<const Raster*> with_ovr = nullptr;

    ~File() { delete with_ovr.load(); }
  };

  std::shared_ptr<const File> file;
  std::shared_ptr<const tiff::Page> page;
  size_t level;
  std::optional<Metadata> metadata;  // Set for an overview, whose georeferencing differs from its page's.

  const tiff::Image& image() const { return *page->levels[level].image; }
  // Returns the mask for the raster's `mask_source()`. Its image is null if nodata values alone decide what is valid.
  raster::Mask mask(MaskSource source) const;

  // Checks a read's size against the expansion limit, which bounds the output relative to the file's size. A small
  // sparse file may declare a huge image, so the limit applies to each read and not to the whole image.
  void check_output(uint64_t bytes) const {
    check_expansion(file->limits, image().name(), image().storage().source->size(), bytes);
  }
};

}  // namespace ferry
