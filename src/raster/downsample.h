// Makes an overview by halving the level above it.
#pragma once

#include <optional>

#include "raster/image.h"
#include "tensorferry/convert.h"

namespace ferry::raster {

// Halves each side, rounding down, to at least 1.
Size halved(Size size);

// One band of a rectangle of a level, row-major.
struct Patch {
  const std::byte* data = nullptr;
  Interval rows;
  Interval columns;
};

struct Downsampling {
  DType dtype;
  Size size;  // The size of the larger level.
  Resampling resampling;
  std::optional<Number> nodata = {};
};

// Writes the given rows and columns of the halved level to `out`, row-major. Output pixel i covers input pixels 2i to
// 2i + 2, which `from` must hold as far as they exist. `mask` is null, or has a byte for each pixel of `from`.
// An average or a mode leaves out nodata and pixels whose mask is 0, and an average leaves out NaN too. Complex and
// 64-bit integer pixels are never averaged: they take the nearest pixel instead.
void downsample(const Downsampling& how, const Patch& from, const std::byte* mask, Interval rows, Interval columns,
                std::byte* out);

}  // namespace ferry::raster
