// Reads windows of rasters to a GPU. Every request refers to a TIFF image, and its `out` is a GPU address.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "devices/cuda/transfer.h"
#include "raster/request.h"

namespace ferry {

// Fills `result`, which the requests cover, with nvTIFF if possible and else on the CPU. Adds to `overflows`.
Array read_to_gpu(const Array& result, std::span<const raster::Request> requests, const RasterOptions& options,
                  uint64_t& overflows);

// Returns how many values overflowed. Throws cuda::NvTiffRefusal or DeviceMemoryError if the CPU must decode instead.
uint64_t decode_by_nvtiff(cuda::Transfer& transfer, std::span<const raster::Request> requests,
                          const RasterOptions& options);

}  // namespace ferry
