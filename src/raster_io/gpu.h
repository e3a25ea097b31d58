// Reading windows of rasters to a GPU. The requests are of TIFF images, and their `out` are addresses there.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "devices/cuda/transfer.h"
#include "raster/request.h"

namespace ferry {

// Fills `result`, which the requests cover, by nvTIFF if it can and else on the CPU. Adds to `overflows`.
Array read_to_gpu(const Array& result, std::span<const raster::Request> requests, const RasterOptions& options,
                  uint64_t& overflows);

// Returns how many values overflowed. Throws cuda::NvTiffRefusal or DeviceMemoryError if the CPU should do it all.
uint64_t decode_by_nvtiff(cuda::Transfer& transfer, std::span<const raster::Request> requests,
                          const RasterOptions& options);

}  // namespace ferry
