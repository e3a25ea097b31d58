// Telling class labels from measurements, since an average of two labels is a class that was never there.
#pragma once

#include <optional>

#include "base/workers.h"
#include "tensorferry/raster.h"

namespace ferry::raster {

// False only if a sample of the image, which is (band, height, width) or (height, width), shows measurements in every
// band that varies. Measurements have fractions, or else many values that mostly differ from their neighbours. In doubt
// the answer is true: an overview that picks among measurements is only less smooth.
// A last band that is declared to be alpha does not count.
bool may_be_labels(const Tensor& image, const std::optional<Number>& nodata, bool last_is_alpha, const Poll& poll);

}  // namespace ferry::raster
