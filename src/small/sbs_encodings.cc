// Takes the place of the kernels of gemma.cpp's encodings. The encodings keep their names and sizes.
#include "encodings/sbs.h"
#include "small/left_out.h"

namespace ferry {
namespace {

// This serves as an encoding's `decode`, and as its `encode`.
template <const EncodingSpec& kSpec, class Result, class... Arguments>
Result refuse_values(Arguments... /*arguments*/) {
  fail_as_left_out(kSpec.name, "gemma.cpp's encodings", "link the full library");
}

template <const EncodingSpec& kSpec>
constexpr EncodingSpec without_kernels(EncodingSpec spec) {
  spec.decode = refuse_values<kSpec>;
  spec.encode = refuse_values<kSpec>;
  return spec;
}

}  // namespace

constexpr EncodingSpec kSfp = without_kernels<kSfp>({.name = "sfp", .block_bytes = 1, .largest = kLargestSfp});
constexpr EncodingSpec kNuq = without_kernels<kNuq>(
    {.name = "nuq", .block_values = 256, .block_bytes = 144, .head_bytes = 16, .largest = kLargestSfp});
constexpr EncodingSpec kSbsI8 =
    without_kernels<kSbsI8>({.name = "sbs_i8", .block_values = 128, .block_bytes = 132, .head_bytes = 4});

}  // namespace ferry
