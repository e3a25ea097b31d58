// gemma.cpp's encodings. Each decodes to the very bits of gemma.cpp's decoder.
#pragma once

#include "encodings/spec.h"

namespace ferry {

// One byte for each value: a sign, and a code c. From 1 to 63 the magnitude is (1 + (c & 3) / 4) * 2^((c >> 2) - 23),
// and from 64 it is (1 + (c & 7) / 8) * 2^((c >> 3) - 15). The encoder gives gemma.cpp's bytes.
extern const EncodingSpec kSfp;
inline constexpr float kLargestSfp = 1.875F;
inline constexpr float kSmallestSfp = 0x1.4p-23F;

// 256 values in 144 bytes: a table of 16 SFP bytes, then indexes of 4 bits, low nibble first.
extern const EncodingSpec kNuq;

// 128 values in 132 bytes: a bf16 step d, a bf16 zero point z, then signed bytes q. value = (q - z) * d. The encoder
// gives gemma.cpp's bytes.
extern const EncodingSpec kSbsI8;

// Plain floats in a tensor that has a scale. Their products need f32, so they count as quantized. They are not listed
// among the encodings, and nothing is encoded to them.
extern const EncodingSpec kScaledF32, kScaledBF16;

// The plain floats of those two, and else `encoding` itself.
inline Encoding without_scale(Encoding encoding) {
  if (encoding == kScaledF32) return DType::kF32;
  return encoding == kScaledBF16 ? DType::kBF16 : encoding;
}

// Where a block type is asked for, "i8" can only mean SBS's.
inline Encoding as_block_type(Encoding encoding) { return encoding == DType::kI8 ? kSbsI8 : encoding; }

// Why values of that largest magnitude cannot be stored as SFP, or kNone.
Fault sfp_fault(float largest);

}  // namespace ferry
