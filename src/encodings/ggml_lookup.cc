// Decoders for ggml's blocks whose nibbles pick from 16 values.
#include <bit>

#include "encodings/ggml.h"
#include "encodings/ggml_blocks.h"
#include "encodings/ggml_tables.h"
#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "encodings/ggml_lookup.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

HWY_INLINE void decode_nibbles(const uint8_t (&nibbles)[16], const int8_t (&levels)[16], float scale, float* out) {
  const Codes bytes = load_codes(nibbles);
  store_scaled(out, hn::TableLookupBytes(load_codes(levels), field(bytes, 0, 4)), scale);
  store_scaled(out + 16, hn::TableLookupBytes(load_codes(levels), field(bytes, 4, 4)), scale);
}

FERRY_BLOCK_DECODER(decode_iq4_nl, BlockIQ4_NL) { decode_nibbles(block.nibbles, kIq4Levels, block.scale.get(), out); }

FERRY_BLOCK_DECODER(decode_iq4_xs, BlockIQ4_XS) {
  const float scale = block.scale.get();
  for (size_t group = 0; group < 8; ++group) {
    const auto low = static_cast<int>(block.group_nibbles.get() >> (4 * group) & 15);
    const int high = block.group_pairs.get() >> (2 * group) & 3;
    decode_nibbles(block.nibbles[group], kIq4Levels, scale * static_cast<float>((low | high << 4) - 32),
                   out + 32 * group);
  }
}

FERRY_BLOCK_DECODER(decode_mxfp4, BlockMXFP4) {
  // 2^(exponent - 128), of which the first two are subnormal.
  const uint32_t bits = block.exponent < 2 ? 1U << (21 + block.exponent) : (block.exponent - 1U) << 23;
  decode_nibbles(block.nibbles, kDoubledFp4Levels, std::bit_cast<float>(bits), out);
}

// Half of an E4M3 value. ggml ignores the top bit, except that it reads just 0x7F as 0.
HWY_INLINE float halved_nvfp4_scale(uint32_t code) {
  const uint32_t magnitude = code == 0x7F ? 0 : code & 0x7F;
  if (magnitude < 8) return static_cast<float>(magnitude) * 0x1p-10F;
  return std::bit_cast<float>((magnitude << 20) + ((127U - 8) << 23));
}

FERRY_BLOCK_DECODER(decode_nvfp4, BlockNVFP4) {
  for (size_t group = 0; group < 4; ++group) {
    const uint64_t bytes = block.nibbles[group].get();
    const Codes codes = field(codes_from(bytes, bytes >> 4), 0, 4);
    store_scaled(out + 16 * group, hn::TableLookupBytes(load_codes(kDoubledFp4Levels), codes),
                 halved_nvfp4_scale(block.scales[group]));
  }
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

FERRY_DISPATCH(decode_iq4_nl);
FERRY_DISPATCH(decode_iq4_xs);
FERRY_DISPATCH(decode_mxfp4);
FERRY_DISPATCH(decode_nvfp4);

constexpr EncodingSpec kIQ4_NL = block_spec<BlockIQ4_NL>("iq4_nl", decode_iq4_nl, nullptr, {0, 2, 1});
constexpr EncodingSpec kIQ4_XS = block_spec<BlockIQ4_XS>("iq4_xs", decode_iq4_xs, nullptr, {0, 2, 2});
constexpr EncodingSpec kMXFP4 = block_spec<BlockMXFP4>("mxfp4", decode_mxfp4, nullptr);
constexpr EncodingSpec kNVFP4 = block_spec<BlockNVFP4>("nvfp4", decode_nvfp4, nullptr);

}  // namespace ferry
#endif
