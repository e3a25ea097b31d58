// Masks: images, or alpha bands, that say which pixels of another image are valid.
#pragma once

#include <optional>
#include <vector>

#include "raster/image.h"

namespace ferry::raster {

// A pixel is not valid where its mask is 0.
struct Mask {
  // The mask has the masked image's size, and either one band or one for each band. Null if there is no mask.
  const Image* image = nullptr;
  // If set, `image` is the masked image itself, and this band masks all the others.
  std::optional<uint32_t> alpha_band = {};

  // Returns the band of `image` that masks `band`. An alpha band is itself valid everywhere, so it is mapped to band 0,
  // in which Conversion counts no value as invalid.
  uint32_t band_for(uint32_t band) const {
    if (alpha_band) return band == *alpha_band ? 0 : *alpha_band;
    return image->grid().bands == 1 ? 0 : band;
  }
};

// Returns a mask for an overview that has none. Each pixel takes the value of `mask` under its centre.
ImagePtr downsampled_mask(const ImagePtr& mask, Size size);

// Returns a mask that is 0 where every band of `image` has its value in `color`. This is GDAL's NODATA_VALUES.
ImagePtr color_key_mask(const ImagePtr& image, const std::vector<Number>& color);

}  // namespace ferry::raster
