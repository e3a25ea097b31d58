// Making an overview from the level above it.
#pragma once

#include <optional>

#include "raster/image.h"
#include "tensorferry/convert.h"

namespace ferry::raster {

// Each side is halved, rounding down, to at least 1.
Size halved(Size size);

// One band of a rectangle of a level, row-major.
struct Patch {
  const std::byte* data = nullptr;
  Interval rows;
  Interval columns;
};

struct Shrinking {
  DType dtype;
  Size size;  // Of the larger level.
  Resampling resampling;
  std::optional<Number> nodata = {};
};

// Makes those rows and columns of the halved level, row-major. Pixel i comes of those from 2 i to 2 i + 2, which `from`
// must hold, as far as they exist. Nodata, and pixels that are 0 in `mask` (bytes laid out as `from`, or null), are
// left out of an average or a mode, and NaN out of an average. Complex and 64-bit integer pixels are never averaged,
// but taken from the nearest.
void shrink(const Shrinking& how, const Patch& from, const std::byte* mask, Interval rows, Interval columns,
            std::byte* out);

}  // namespace ferry::raster
