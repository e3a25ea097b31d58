// A Cloud-Optimized GeoTIFF as GDAL reads it.
#pragma once

#include "formats/tiff/tiff.h"
#include "targets/target.h"

namespace ferry::tiff {

inline constexpr Target kTarget{
    .check_options = [](const PlanOptions& options) { check_options(options.cog); },
    .usual_encoding = [](const Tensor& tensor) -> std::optional<Encoding> {
      if (tensor.encoding() == DType::kBool && is_mask_name(tensor.name())) return DType::kU8;
      return std::nullopt;
    },
    .raster_metadata = RasterMetadata::kOfOneImage,
    .check_destination = check_destination,
};

}  // namespace ferry::tiff
