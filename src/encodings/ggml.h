// ggml's block encodings. Each decoder is bit-identical to ggml's dequantize_row_<type>, and each encoder is
// byte-identical to ggml_quantize_chunk. The layouts are in ggml_blocks.h.
#pragma once

#include "encodings/spec.h"

namespace ferry {

extern const EncodingSpec kQ1_0, kQ2_0, kQ4_0, kQ4_1, kQ5_0, kQ5_1, kQ8_0, kQ8_1, kQ8_K;  // ggml_linear.cc
extern const EncodingSpec kQ2_K, kQ3_K, kQ4_K, kQ5_K, kQ6_K;                              // ggml_k.cc
extern const EncodingSpec kIQ1_S, kIQ1_M;                                                 // ggml_iq1.cc
extern const EncodingSpec kIQ2_XXS, kIQ2_XS, kIQ2_S, kIQ3_XXS, kIQ3_S;                    // ggml_grid.cc
extern const EncodingSpec kIQ4_NL, kIQ4_XS, kMXFP4, kNVFP4;                               // ggml_lookup.cc
extern const EncodingSpec kTQ1_0, kTQ2_0;                                                 // ggml_ternary.cc

}  // namespace ferry
