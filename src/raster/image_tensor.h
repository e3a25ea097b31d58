#pragma once

#include "raster/image.h"
#include "tensorferry/tensor.h"

namespace ferry::raster {

// Returns the image as a lazy tensor of shape (band, height, width), whose pieces follow the chunks.
Tensor image_tensor(std::string name, ImagePtr image);

// Returns the image behind a tensor from `image_tensor`, even a renamed or sliced one. Null for any other tensor.
const Image* image_of(const Tensor& tensor);

}  // namespace ferry::raster
