// Folded encodings. Each only names a quantization scheme that stores one weight as several tensors, such as codes,
// scales and zero points. A folded encoding has no kernels: the weight is computed from those tensors, and read as f32.
#pragma once

#include "encodings/spec.h"

namespace ferry {

constexpr EncodingSpec folded_spec(std::string_view name) { return {.name = name, .block_bytes = 4, .folded = true}; }

inline constexpr EncodingSpec kCoreMlAffine = folded_spec("coreml_affine");
inline constexpr EncodingSpec kCoreMlBlockwise = folded_spec("coreml_blockwise");
inline constexpr EncodingSpec kCoreMlPalette = folded_spec("coreml_palette");
inline constexpr EncodingSpec kCoreMlSparse = folded_spec("coreml_sparse");
inline constexpr EncodingSpec kCoreMlCast = folded_spec("coreml_cast");

inline constexpr EncodingSpec kFp8 = folded_spec("fp8");
inline constexpr EncodingSpec kScaledInt8 = folded_spec("scaled_int8");
inline constexpr EncodingSpec kGptq = folded_spec("gptq");
inline constexpr EncodingSpec kAwq = folded_spec("awq");
inline constexpr EncodingSpec kNf4 = folded_spec("nf4");
inline constexpr EncodingSpec kFp4 = folded_spec("fp4");
inline constexpr EncodingSpec kBnbInt8 = folded_spec("bnb_int8");
inline constexpr EncodingSpec kPackQuantized = folded_spec("pack_quantized");
inline constexpr EncodingSpec kMxfp4Hf = folded_spec("mxfp4_hf");
inline constexpr EncodingSpec kNvfp4Hf = folded_spec("nvfp4_hf");
inline constexpr EncodingSpec kMlxAffine = folded_spec("mlx_affine");

}  // namespace ferry
