// Tells class labels from measurements, since the average of two labels is a class that was never there.
#pragma once

#include <optional>

#include "base/workers.h"
#include "tensorferry/raster.h"

namespace ferry::raster {

// Returns false only if a sample of the image, which is (band, height, width) or (height, width), shows measurements in
// every band that varies. A last band that is declared to be alpha does not count. In doubt the answer is true, since
// an overview that picks among measurements is only less smooth.
bool may_be_labels(const Tensor& image, const std::optional<Number>& nodata, bool last_is_alpha, const Poll& poll);

}  // namespace ferry::raster
