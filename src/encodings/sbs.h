// gemma.cpp's encodings. Each decoder is bit-identical to gemma.cpp's.
#pragma once

#include "encodings/spec.h"

namespace ferry {

// SFP (switched floating point) is one byte: a sign and a code c. The magnitude is 0 for c = 0, (1 + (c & 3) / 4) *
// 2^((c >> 2) - 23) below 64, and else (1 + (c & 7) / 8) * 2^((c >> 3) - 15). The encoder gives gemma.cpp's bytes.
extern const EncodingSpec kSfp;
inline constexpr float kLargestSfp = 1.875F;
inline constexpr float kSmallestSfp = 0x1.4p-23F;

// NUQ (non-uniform quantization) packs 256 values as a table of 16 SFP bytes and 4-bit indexes, low nibble first.
extern const EncodingSpec kNuq;

// I8 packs 128 values in 132 bytes: a bf16 step d, a bf16 zero point z, and signed bytes q, where value = (q - z) * d.
// The encoder gives gemma.cpp's bytes.
extern const EncodingSpec kSbsI8;

// These are the encodings of an SBS tensor that stores f32 or bf16 values together with a scale for the whole tensor.
// They count as quantized because the values must be decoded to f32 and multiplied by that scale. `all_encodings` does
// not list them, and they have no encoders.
extern const EncodingSpec kScaledF32, kScaledBF16;

// Returns the plain dtype behind kScaledF32 or kScaledBF16, and any other encoding unchanged.
inline Encoding without_scale(Encoding encoding) {
  if (encoding == kScaledF32) return DType::kF32;
  return encoding == kScaledBF16 ? DType::kBF16 : encoding;
}

// Maps the dtype i8 to kSbsI8, for places where the user must name a block type and "i8" can mean nothing else.
inline Encoding as_block_type(Encoding encoding) { return encoding == DType::kI8 ? kSbsI8 : encoding; }

// Returns why values whose largest magnitude is `largest` cannot be stored as SFP, or kNone if they can.
Fault sfp_fault(float largest);

}  // namespace ferry
