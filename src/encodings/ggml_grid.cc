// Decoders for ggml's grid blocks: IQ1, IQ2 and IQ3.
#include "encodings/ggml.h"
#include "encodings/ggml_blocks.h"
#include "encodings/ggml_tables.h"
#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "encodings/ggml_grid.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

// Expands two sets of seven stored sign bits, in the low 14 bits, to 16 signs.
HWY_INLINE uint32_t with_parity(uint32_t sevens) {
  return kSignsWithParity[sevens & 127] | uint32_t{kSignsWithParity[sevens >> 7 & 127]} << 8;
}

HWY_INLINE Codes signed_by(Codes magnitudes, uint32_t signs) {
  const Codes negative = spread_bits(signs);
  return hn::Sub(hn::Xor(magnitudes, negative), negative);
}

HWY_INLINE float odd_multiple(float scale, uint32_t code) { return scale * static_cast<float>(2 * code + 1); }

// Writes 16 IQ1 values from the grid entries `first` and `second`. Before scaling, 1/8 (ggml's IQ1S_DELTA) is added to
// value i, or subtracted if bit i of `down` is set.
HWY_INLINE void store_iq1(float* out, uint32_t first, uint32_t second, uint32_t down, float scale) {
  const Codes eighths = hn::ShiftLeft<3>(codes_from(kIq1Grid[first], kIq1Grid[second]));
  store_scaled(out, hn::Add(eighths, hn::Or(spread_bits(down), all_codes(1))), scale * 0.125F);
}

FERRY_BLOCK_DECODER(decode_iq1_s, BlockIQ1_S) {
  const float scale = block.scale.get();
  for (size_t i = 0; i < 16; ++i) {
    const uint32_t group = block.groups[i / 2].get();
    const uint32_t high = group >> (i % 2 * 6);
    store_iq1(out + 16 * i, block.indexes[2 * i] | (high & 7) << 8, block.indexes[2 * i + 1] | (high >> 3 & 7) << 8,
              (group >> 15) * 0xFFFF, odd_multiple(scale, group >> 12 & 7));
  }
}

FERRY_BLOCK_DECODER(decode_iq1_m, BlockIQ1_M) {
  uint32_t scale_bits = 0;
  for (size_t i = 0; i < 4; ++i) scale_bits |= uint32_t{block.groups[i].get()} >> 12 << (4 * i);
  const float scale = half_to_float(static_cast<uint16_t>(scale_bits));
  for (size_t i = 0; i < 16; ++i) {
    const uint32_t high = block.high_bits[i];
    store_iq1(out + 16 * i, block.indexes[2 * i] | (high & 7) << 8, block.indexes[2 * i + 1] | (high >> 4 & 7) << 8,
              (high >> 3 & 1) * 0xFF | (high >> 7) * 0xFF00,
              odd_multiple(scale, block.groups[i / 4].get() >> (i % 4 * 3) & 7));
  }
}

HWY_INLINE void store_iq2(float* out, uint64_t first, uint64_t second, uint32_t signs, float scale,
                          uint32_t group_scale) {
  store_scaled(out, signed_by(codes_from(first, second), signs), odd_multiple(scale, group_scale & 15) * 0.125F);
}

FERRY_BLOCK_DECODER(decode_iq2_xxs, BlockIQ2_XXS) {
  const float scale = block.scale.get();
  for (size_t i = 0; i < 16; ++i) {
    const uint8_t* indexes = block.groups[i / 2].indexes + i % 2 * 2;
    const uint32_t packed = block.groups[i / 2].signs_and_scale.get();
    store_iq2(out + 16 * i, kIq2XxsGrid[indexes[0]], kIq2XxsGrid[indexes[1]], with_parity(packed >> (i % 2 * 14)),
              scale, packed >> 28);
  }
}

FERRY_BLOCK_DECODER(decode_iq2_xs, BlockIQ2_XS) {
  const float scale = block.scale.get();
  for (size_t i = 0; i < 16; ++i) {
    const uint32_t first = block.entries[2 * i].get();
    const uint32_t second = block.entries[2 * i + 1].get();
    store_iq2(out + 16 * i, kIq2XsGrid[first & 511], kIq2XsGrid[second & 511],
              with_parity(first >> 9 | second >> 9 << 7), scale, uint32_t{block.groups[i / 2]} >> (i % 2 * 4));
  }
}

FERRY_BLOCK_DECODER(decode_iq2_s, BlockIQ2_S) {
  const float scale = block.scale.get();
  for (size_t i = 0; i < 16; ++i) {
    const uint32_t high = uint32_t{block.high_bits[i / 2]} >> (i % 2 * 4);
    store_iq2(out + 16 * i, kIq2SGrid[block.indexes[2 * i] | (high & 3) << 8],
              kIq2SGrid[block.indexes[2 * i + 1] | (high >> 2 & 3) << 8], block.signs[i].get(), scale,
              uint32_t{block.groups[i / 2]} >> (i % 2 * 4));
  }
}

// Returns the 16 magnitudes of four grid entries. Bit i of `high` is the ninth bit of index i.
HWY_INLINE Codes iq3_magnitudes(const uint32_t* grid, const uint8_t* indexes, uint32_t high) {
  uint64_t entries[4];
  for (size_t i = 0; i < 4; ++i) entries[i] = grid[indexes[i] | (high >> i & 1) << 8];
  return codes_from(entries[0] | entries[1] << 32, entries[2] | entries[3] << 32);
}

FERRY_BLOCK_DECODER(decode_iq3_xxs, BlockIQ3_XXS) {
  const float scale = block.scale.get();
  for (size_t i = 0; i < 16; ++i) {
    const uint32_t packed = block.signs_and_scale[i / 2].get();
    const Codes magnitudes = iq3_magnitudes(kIq3XxsGrid.data(), block.indexes + 4 * i, 0);
    store_scaled(out + 16 * i, signed_by(magnitudes, with_parity(packed >> (i % 2 * 14))),
                 odd_multiple(scale, packed >> 28) * 0.25F);
  }
}

FERRY_BLOCK_DECODER(decode_iq3_s, BlockIQ3_S) {
  const float scale = block.scale.get();
  for (size_t i = 0; i < 16; ++i) {
    const uint32_t high = uint32_t{block.high_bits[i / 2]} >> (i % 2 * 4);
    const Codes magnitudes = iq3_magnitudes(kIq3SGrid.data(), block.indexes + 4 * i, high);
    store_scaled(out + 16 * i, signed_by(magnitudes, block.signs[i].get()),
                 odd_multiple(scale, block.groups[i / 4] >> (i / 2 % 2 * 4) & 15));
  }
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

FERRY_DISPATCH(decode_iq1_s);
FERRY_DISPATCH(decode_iq1_m);
FERRY_DISPATCH(decode_iq2_xxs);
FERRY_DISPATCH(decode_iq2_xs);
FERRY_DISPATCH(decode_iq2_s);
FERRY_DISPATCH(decode_iq3_xxs);
FERRY_DISPATCH(decode_iq3_s);

constexpr EncodingSpec kIQ1_S = block_spec<BlockIQ1_S>("iq1_s", decode_iq1_s, {}, {0, 2, 1}, {34, 2, 8});
constexpr EncodingSpec kIQ1_M = block_spec<BlockIQ1_M>("iq1_m", decode_iq1_m, {}, {48, 2, 4});
constexpr EncodingSpec kIQ2_XXS = block_spec<BlockIQ2_XXS>("iq2_xxs", decode_iq2_xxs, {}, {0, 2, 1}, {2, 4, 16});
constexpr EncodingSpec kIQ2_XS = block_spec<BlockIQ2_XS>("iq2_xs", decode_iq2_xs, {}, {0, 2, 33});
constexpr EncodingSpec kIQ2_S = block_spec<BlockIQ2_S>("iq2_s", decode_iq2_s, {}, {0, 2, 1});
constexpr EncodingSpec kIQ3_XXS = block_spec<BlockIQ3_XXS>("iq3_xxs", decode_iq3_xxs, {}, {0, 2, 1}, {66, 4, 8});
constexpr EncodingSpec kIQ3_S = block_spec<BlockIQ3_S>("iq3_s", decode_iq3_s, {}, {0, 2, 1});

}  // namespace ferry
#endif
