// Which pixels of an image are valid, where another image or another band says so.
#pragma once

#include <optional>
#include <vector>

#include "raster/image.h"

namespace ferry::raster {

// A pixel is not valid where its mask is 0.
struct Mask {
  // Of the same size as what it masks, with one band or as many. Null if there is no mask.
  const Image* image = nullptr;
  // If set, `image` is the masked image itself, and this band masks all the others.
  std::optional<uint32_t> alpha_band = {};

  // The band of `image` to read for a band of the masked image. The alpha band is valid everywhere, so it is given
  // another band, in which no value counts as invalid.
  uint32_t band_for(uint32_t band) const {
    if (alpha_band) return band == *alpha_band ? 0 : *alpha_band;
    return image->grid().bands == 1 ? 0 : band;
  }
};

// The mask for an overview that has none of its own: each pixel is that of `mask` under its centre.
ImagePtr shrunk_mask(const ImagePtr& mask, Size size);

// One band that is 0 where every band of `image` has its value in `color`, as GDAL's NODATA_VALUES has it.
ImagePtr color_key_mask(const ImagePtr& image, const std::vector<Number>& color);

}  // namespace ferry::raster
