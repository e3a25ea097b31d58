// Makes an overview by halving the level above it, and tells whether an image may be averaged at all.
#pragma once

#include <optional>

#include "base/workers.h"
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

// Guesses whether the image holds class labels, which must not be averaged, or measurements. `image` is (band, height,
// width) or (height, width). Returns false only if a sample of its pixels shows measurements in every band that varies.
// The last band is ignored if `last_is_alpha`. In doubt the answer is true: treating measurements as labels only makes
// an overview less smooth, whereas averaging labels invents classes.
bool may_be_labels(const Tensor& image, const std::optional<Number>& nodata, bool last_is_alpha, const Poll& poll);

}  // namespace ferry::raster
