// Declares the part of nvTIFF's API that we call. tests/peers/test_nvidia.py compares it with NVIDIA's headers.
// Versions before 0.8 have the same library name and other signatures, so only nvtiffGetProperty is safe to call there.
#pragma once

#include <cstddef>
#include <cstdint>

#include "devices/cuda/function.h"
#include "tensorferry/device.h"

struct nvtiffDecodeParams;
struct nvtiffDecoder;
struct nvtiffStream;

namespace ferry::cuda::nvtiff {

enum Status : int {
  kBadTiff = 3,
  kNotSupported = 4,
  kAllocatorFailure = 5,
  kArchMismatch = 7,
  kNvcompNotFound = 9,
};

enum Property : int { kMajorVersion = 0, kMinorVersion = 1 };

inline constexpr int kOldestMinor = 8;
inline constexpr int kNewestMinor = 9;

// This struct has the layout of nvtiffImage_t.
struct Image {
  void** planes;
  size_t* pitches;
  uint32_t plane_count;
};

// nvTIFF's functions. The decode parameters are left at their defaults, which select the whole first image, with its
// samples interleaved and unchanged.
struct Api {
  SharedLibrary library{nvtiff_name()};

  Function<int, int*> get_property{library, "nvtiffGetProperty"};
  Function<nvtiffDecoder**, CudaStream> create_decoder{library, "nvtiffDecoderCreateSimple"};
  Function<nvtiffDecoder*, CudaStream> destroy_decoder{library, "nvtiffDecoderDestroy"};
  Function<nvtiffDecodeParams**> create_params{library, "nvtiffDecodeParamsCreate"};
  Function<nvtiffDecodeParams*> destroy_params{library, "nvtiffDecodeParamsDestroy"};

  Function<const uint8_t*, size_t, nvtiffStream**> open_stream{library, "nvtiffStreamOpen"};
  Function<nvtiffStream*> close_stream{library, "nvtiffStreamClose"};
  Function<nvtiffStream*, nvtiffDecoder*, nvtiffDecodeParams*, const Image*> check_supported{
      library, "nvtiffDecodeCheckSupported"};
  Function<nvtiffStream*, nvtiffDecoder*, nvtiffDecodeParams*, Image*, CudaStream> decode{library, "nvtiffDecode"};
};

}  // namespace ferry::cuda::nvtiff
