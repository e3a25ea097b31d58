#pragma once

#include "base/limits.h"
#include "formats/tiff/pages.h"
#include "tensorferry/raster.h"

namespace ferry {

struct Raster::State {
  std::shared_ptr<const tiff::Page> page;
  size_t level;
  std::optional<Metadata> metadata;  // An overview's own.
  uint64_t page_count;
  Limits limits;

  const tiff::Image& image() const { return *page->levels[level].image; }
  const tiff::Image* mask() const { return page->levels[level].mask.get(); }

  // A sparse raster may be of any size, so the limit holds for what is read of it.
  void check_output(uint64_t bytes) const {
    check_expansion(limits, image().name(), image().storage().source->size(), bytes);
  }
};

}  // namespace ferry
