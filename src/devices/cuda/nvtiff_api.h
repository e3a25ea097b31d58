// The part of nvTIFF's API that we use. tests/peers compares it with the headers of each version.
//
// Version 0.8 replaced the calls that open and decode, and kept the library's name and some of theirs.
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

inline constexpr int kOldestMinor = 6;  // The first that tells its version.
inline constexpr int kFirstOfNewApi = 8;
inline constexpr int kNewestMinor = 9;

// nvtiffImage_t
struct Image {
  void** planes;
  size_t* pitches;
  uint32_t plane_count;
};

// Fresh parameters ask for all of the first image, with its samples interleaved and unchanged.
struct Api {
  SharedLibrary library{"libnvtiff.so.0"};

  Function<int, int*> get_property{library, "nvtiffGetProperty"};
  Function<nvtiffDecoder**, CudaStream> create_decoder{library, "nvtiffDecoderCreateSimple"};
  Function<nvtiffDecoder*, CudaStream> destroy_decoder{library, "nvtiffDecoderDestroy"};
  Function<nvtiffDecodeParams**> create_params{library, "nvtiffDecodeParamsCreate"};
  Function<nvtiffDecodeParams*> destroy_params{library, "nvtiffDecodeParamsDestroy"};

  Function<nvtiffStream**> old_create{library, "nvtiffStreamCreate"};
  Function<const uint8_t*, size_t, nvtiffStream*> old_parse{library, "nvtiffStreamParse"};
  Function<nvtiffStream*> old_destroy{library, "nvtiffStreamDestroy"};
  Function<nvtiffStream*, nvtiffDecoder*, nvtiffDecodeParams*, uint32_t> old_check{library,
                                                                                   "nvtiffDecodeCheckSupported"};
  Function<nvtiffStream*, nvtiffDecoder*, nvtiffDecodeParams*, uint32_t, void*, CudaStream> old_decode{
      library, "nvtiffDecodeImage"};

  Function<const uint8_t*, size_t, nvtiffStream**> new_open{library, "nvtiffStreamOpen"};
  Function<nvtiffStream*> new_close{library, "nvtiffStreamClose"};
  Function<nvtiffStream*, nvtiffDecoder*, nvtiffDecodeParams*, const Image*> new_check{library,
                                                                                       "nvtiffDecodeCheckSupported"};
  Function<nvtiffStream*, nvtiffDecoder*, nvtiffDecodeParams*, Image*, CudaStream> new_decode{library, "nvtiffDecode"};
};

}  // namespace ferry::cuda::nvtiff
