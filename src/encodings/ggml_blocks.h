// The byte layouts of ggml's blocks, following ggml's src/ggml-common.h. The fields `scale` and `minimum` are ggml's d
// and dmin. Every block has an alignment of 1.
//
// A field named `nibbles` packs 2n codes in each run of n bytes: the low halves of the bytes hold the first n codes,
// and the high halves the rest. A field named `pairs` (bit pairs) packs 128 codes in 32 bytes: bits 0-1 hold the first
// 32 codes, bits 2-3 the next 32, and so on. A field that is marked "bytes" is an array of bytes in ggml. It has a
// wider type here only so that it loads as a word, and it is never byte-swapped.
#pragma once

#include <cstdint>

#include "base/bytes.h"
#include "encodings/spec.h"
#include "kernels/minifloat.h"

namespace ferry {

template <class T>
struct Unaligned {
  uint8_t bytes[sizeof(T)];

  T get() const { return load<T>(bytes); }
  void set(uint32_t value) { store(bytes, static_cast<T>(value)); }
};

struct Half {
  uint8_t bytes[2];

  float get() const { return half_to_float(load<uint16_t>(bytes)); }
};

template <uint32_t Values>
struct BlockOf {
  static constexpr uint32_t kValues = Values;
};

struct Encoders {
  Encode plain = nullptr;
  EncodeWeighted weighted = nullptr;
};

// Returns a block type's EncodingSpec. `first` and `second` are the fields that a big-endian file byte-swaps.
template <class Block>
constexpr EncodingSpec block_spec(std::string_view name, Decode decode, Encoders encoders, WideField first = {},
                                  WideField second = {}) {
  static_assert(alignof(Block) == 1);
  return {.name = name,
          .block_values = Block::kValues,
          .block_bytes = sizeof(Block),
          .wide_fields = {first, second},
          .decode = decode,
          .encode = encoders.plain,
          .encode_weighted = encoders.weighted};
}

// These types have one scale for the whole block.

struct BlockQ1_0 : BlockOf<128> {
  Half scale;
  Unaligned<uint16_t> bits[8];  // Bytes, lowest bit first. A set bit means scale, and a clear bit -scale.
};

struct BlockQ2_0 : BlockOf<64> {
  Half scale;
  Unaligned<uint32_t> codes[4];  // Bytes of four codes each, lowest bits first. value = scale * (code - 1)
};

struct BlockQ4_0 : BlockOf<32> {
  Half scale;
  uint8_t nibbles[16];  // scale * (code - 8)
};

struct BlockQ4_1 : BlockOf<32> {
  Half scale;
  Half offset;
  uint8_t nibbles[16];  // scale * code + offset
};

struct BlockQ5_0 : BlockOf<32> {
  Half scale;
  Unaligned<uint32_t> fifth_bits;
  uint8_t nibbles[16];  // scale * (code - 16)
};

struct BlockQ5_1 : BlockOf<32> {
  Half scale;
  Half offset;
  Unaligned<uint32_t> fifth_bits;
  uint8_t nibbles[16];  // scale * code + offset
};

struct BlockQ8_0 : BlockOf<32> {
  Half scale;
  int8_t codes[32];
};

struct BlockQ8_1 : BlockOf<32> {
  Half scale;
  Half sum;  // For dot products only.
  int8_t codes[32];
};

struct BlockQ8_K : BlockOf<256> {
  Unaligned<float> scale;
  int8_t codes[256];
  Unaligned<int16_t> sums[16];  // For dot products only.
};

// In the K-quants, each group (ggml's sub-block) of 16 or 32 values has a small integer scale, and in some types a
// minimum: value = (scale * group scale) * code - minimum * group minimum.

struct BlockQ2_K : BlockOf<256> {
  uint8_t groups[16];  // Each group's scale is in the low nibble, and its minimum in the high nibble.
  uint8_t pairs[2][32];
  Half scale;
  Half minimum;
};

struct BlockQ3_K : BlockOf<256> {
  uint8_t third_bits[32];  // Bit i of each byte is for the i-th run of 32 values. Codes are stored plus 4.
  uint8_t pairs[2][32];
  uint8_t group_nibbles[8];  // Six-bit scales, plus 32: the low four bits,
  uint8_t group_pairs[4];    // and the high two.
  Half scale;
};

// Eight six-bit scales and eight six-bit minimums, as ggml's get_scale_min_k4 reads them. The first four of each kind
// are the low six bits of a byte. The last four are nibbles, and take their top two bits from those same bytes.
struct SixBitGroups {
  Unaligned<uint32_t> first_scales;
  Unaligned<uint32_t> first_minimums;
  Unaligned<uint32_t> nibbles;

  // These return one number in each byte, lowest first.
  uint64_t scales() const { return unpack(first_scales.get(), nibbles.get()); }
  uint64_t minimums() const { return unpack(first_minimums.get(), nibbles.get() >> 4); }

  static uint64_t unpack(uint32_t first, uint32_t rest) {
    return (first & 0x3F3F3F3F) | uint64_t{(rest & 0x0F0F0F0F) | (first >> 2 & 0x30303030)} << 32;
  }
};

struct BlockQ4_K : BlockOf<256> {
  Half scale;
  Half minimum;
  SixBitGroups groups;
  uint8_t nibbles[4][32];
};

struct BlockQ5_K : BlockOf<256> {
  Half scale;
  Half minimum;
  SixBitGroups groups;
  uint8_t fifth_bits[32];  // Bit i of each byte is for group i.
  uint8_t nibbles[4][32];
};

struct BlockQ6_K : BlockOf<256> {
  uint8_t nibbles[2][64];  // Codes are stored plus 32: the low four bits,
  uint8_t pairs[2][32];    // and the high two.
  int8_t groups[16];
  Half scale;
};

// In the grid types, an index picks eight values (four in IQ3) from a table in ggml_tables.h. Where only seven signs
// are stored, the eighth makes the number of minus signs even. The IQ1 types store no signs for the values. Instead
// they add a "shift" of +1/8 or -1/8 to each table value.

// Returns the scale of a group in these types, from the block's scale and the group's code.
inline float odd_multiple(float scale, uint32_t code) { return scale * static_cast<float>(2 * code + 1); }

struct BlockIQ1_S : BlockOf<256> {
  Half scale;
  uint8_t indexes[32];
  Unaligned<uint16_t> groups[8];  // Three high bits for each of four indexes, a three-bit scale, and the shift's sign.
};

struct BlockIQ1_M : BlockOf<256> {
  uint8_t indexes[32];
  uint8_t high_bits[16];          // For each index, a nibble: three high bits and the sign of the shift.
  Unaligned<uint16_t> groups[4];  // Four three-bit scales, and four of the 16 bits of the block's f16 scale.
};

struct BlockIQ2_XXS : BlockOf<256> {
  Half scale;
  struct {
    uint8_t indexes[4];
    Unaligned<uint32_t> signs_and_scale;  // Seven signs for each of the four indexes, and a four-bit scale.
  } groups[8];
};

struct BlockIQ2_XS : BlockOf<256> {
  Half scale;
  Unaligned<uint16_t> entries[32];  // A nine-bit index and seven signs.
  uint8_t groups[8];                // Two four-bit scales each.
};

struct BlockIQ2_S : BlockOf<256> {
  Half scale;
  uint8_t indexes[32];
  Unaligned<uint16_t> signs[16];  // Bytes.
  uint8_t high_bits[8];           // Two for each index.
  uint8_t groups[8];              // Two four-bit scales each.
};

struct BlockIQ3_XXS : BlockOf<256> {
  Half scale;
  uint8_t indexes[64];
  Unaligned<uint32_t> signs_and_scale[8];  // As in IQ2_XXS.
};

struct BlockIQ3_S : BlockOf<256> {
  Half scale;
  uint8_t indexes[64];
  uint8_t high_bits[8];           // One for each index.
  Unaligned<uint16_t> signs[16];  // Bytes.
  uint8_t groups[4];              // Two four-bit scales each.
};

// In the lookup types, a nibble picks one of 16 values from a table.

struct BlockIQ4_NL : BlockOf<32> {
  Half scale;
  uint8_t nibbles[16];
};

struct BlockIQ4_XS : BlockOf<256> {
  Half scale;
  Unaligned<uint16_t> group_pairs;    // Six-bit scales, plus 32, lowest first: the high two bits,
  Unaligned<uint32_t> group_nibbles;  // and, as bytes, the low four.
  uint8_t nibbles[8][16];
};

struct BlockMXFP4 : BlockOf<32> {
  uint8_t exponent;
  uint8_t nibbles[16];
};

struct BlockNVFP4 : BlockOf<64> {
  uint8_t scales[4];               // E4M3 without a sign.
  Unaligned<uint64_t> nibbles[4];  // Bytes.
};

// In the ternary types, value = scale * (code - 1).

// Each byte, divided by 256, is a fraction whose base-3 digits are codes. A run's codes are the first digits of its
// bytes, then their second digits, and so on.
struct BlockTQ1_0 : BlockOf<256> {
  uint8_t long_run[32];          // Five digits each.
  uint8_t short_run[16];         // Five digits each.
  Unaligned<uint32_t> last_run;  // Bytes of four digits each.
  Half scale;
};

struct BlockTQ2_0 : BlockOf<256> {
  uint8_t pairs[2][32];
  Half scale;
};

}  // namespace ferry
