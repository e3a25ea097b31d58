#pragma once

#include "raster/image.h"
#include "tensorferry/tensor.h"

namespace ferry::raster {

// The image as a lazy tensor of shape (band, height, width), whose pieces are whole chunks.
Tensor image_tensor(std::string name, ImagePtr image);

// The image that such a tensor reads, whatever it has been renamed to. Null for any other tensor.
const Image* image_of(const Tensor& tensor);

}  // namespace ferry::raster
