// Decoders for ggml's K-quants.
#include "encodings/ggml.h"
#include "encodings/ggml_blocks.h"
#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "encodings/ggml_k.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

HWY_INLINE float times(float scale, int64_t factor) { return scale * static_cast<float>(factor); }

FERRY_BLOCK_DECODER(decode_q2_k, BlockQ2_K) {
  const float scale = block.scale.get();
  const float minimum = block.minimum.get();
#pragma GCC unroll 16
  for (size_t group = 0; group < 16; ++group) {
    store_scaled(out + 16 * group, bit_pairs(block.pairs, group), times(scale, block.groups[group] & 15),
                 -times(minimum, block.groups[group] >> 4));
  }
}

FERRY_BLOCK_DECODER(decode_q3_k, BlockQ3_K) {
  const float scale = block.scale.get();
#pragma GCC unroll 16
  for (size_t group = 0; group < 16; ++group) {
    const int low = block.group_nibbles[group % 8] >> (group / 8 * 4) & 15;
    const int high = block.group_pairs[group % 4] >> (group / 4 * 2) & 3;
    const Codes third = where_bit(load_codes(block.third_bits + group % 2 * 16), group / 2, 4);
    store_scaled(out + 16 * group, minus(hn::Or(bit_pairs(block.pairs, group), third), 4),
                 times(scale, (low | high << 4) - 32));
  }
}

template <class Block>
HWY_INLINE void decode_six_bit_groups(const Block& block, float* out) {
  // Eight scales, then eight minimums, each still to be multiplied by the block's.
  const Codes groups = codes_from(block.groups.scales(), block.groups.minimums());
  HWY_ALIGN float scales[16];
  HWY_ALIGN float minimums[16];
  store_scaled(scales, groups, block.scale.get());
  store_scaled(minimums, groups, -block.minimum.get());
#pragma GCC unroll 1  // Unrolled, the scales stay in registers, from which they cost more to broadcast.
  for (size_t pair = 0; pair < 4; ++pair) {
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      const size_t group = 2 * pair + i / 2;
      Codes codes = field(load_codes(block.nibbles[pair] + i % 2 * 16), i / 2 * 4, 4);
      if constexpr (requires { block.fifth_bits; }) {
        codes = hn::Or(codes, where_bit(load_codes(block.fifth_bits + i % 2 * 16), group, 16));
      }
      store_scaled(out + 64 * pair + 16 * i, codes, scales[group], minimums[8 + group]);
    }
  }
}

FERRY_BLOCK_DECODER(decode_q4_k, BlockQ4_K) { decode_six_bit_groups(block, out); }
FERRY_BLOCK_DECODER(decode_q5_k, BlockQ5_K) { decode_six_bit_groups(block, out); }

FERRY_BLOCK_DECODER(decode_q6_k, BlockQ6_K) {
  HWY_ALIGN float scales[16];
  store_scaled(scales, load_codes(block.groups), block.scale.get());
#pragma GCC unroll 16
  for (size_t group = 0; group < 16; ++group) {
    const Codes low = field(load_codes(block.nibbles[group / 8] + group % 4 * 16), group % 8 / 4 * 4, 4);
    store_scaled(out + 16 * group, minus(hn::Or(low, hn::ShiftLeft<4>(bit_pairs(block.pairs, group))), 32),
                 scales[group]);
  }
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

FERRY_DISPATCH(decode_q2_k);
FERRY_DISPATCH(decode_q3_k);
FERRY_DISPATCH(decode_q4_k);
FERRY_DISPATCH(decode_q5_k);
FERRY_DISPATCH(decode_q6_k);

constexpr EncodingSpec kQ2_K = block_spec<BlockQ2_K>("q2_k", decode_q2_k, nullptr, {80, 2, 2});
constexpr EncodingSpec kQ3_K = block_spec<BlockQ3_K>("q3_k", decode_q3_k, nullptr, {108, 2, 1});
constexpr EncodingSpec kQ4_K = block_spec<BlockQ4_K>("q4_k", decode_q4_k, encode_q4_k, {0, 2, 2});
constexpr EncodingSpec kQ5_K = block_spec<BlockQ5_K>("q5_k", decode_q5_k, nullptr, {0, 2, 2});
constexpr EncodingSpec kQ6_K = block_spec<BlockQ6_K>("q6_k", decode_q6_k, nullptr, {208, 2, 1});

}  // namespace ferry
#endif
