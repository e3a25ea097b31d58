// The names of ways to store a tensor in several parts. tensor/formula.h computes their values.
#pragma once

#include "encodings/spec.h"

namespace ferry {

constexpr EncodingSpec folded_spec(std::string_view name) { return {.name = name, .block_bytes = 4, .folded = true}; }

inline constexpr EncodingSpec kCoreMlAffine = folded_spec("coreml_affine");
inline constexpr EncodingSpec kCoreMlBlockwise = folded_spec("coreml_blockwise");
inline constexpr EncodingSpec kCoreMlPalette = folded_spec("coreml_palette");
inline constexpr EncodingSpec kCoreMlSparse = folded_spec("coreml_sparse");
inline constexpr EncodingSpec kCoreMlCast = folded_spec("coreml_cast");

}  // namespace ferry
