// ggml's blocks that have one scale. Without an importance matrix, the `round_` encoders take the scale from a block's
// extremes, as quantize_row_<type>_ref does. With one, the `search_` encoders follow quantize_row_<type>_impl.
#include "encodings/ggml.h"
#include "encodings/ggml_blocks.h"
#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "encodings/ggml_linear.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "encodings/ggml_batch-inl.h"
#include "kernels/codes-inl.h"
#include "kernels/scale_search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

FERRY_BLOCK_DECODER(decode_q1_0, BlockQ1_0) {
  const float scale = block.scale.get();
  for (size_t i = 0; i < 8; ++i) {
    store_scaled(out + 16 * i, minus(hn::And(spread_bits(block.bits[i].get()), all_codes(2)), 1), scale);
  }
}

FERRY_BLOCK_DECODER(decode_q2_0, BlockQ2_0) {
  const float scale = block.scale.get();
  const Codes low_bit = codes_from(0x4010040140100401, 0x4010040140100401);
  for (size_t i = 0; i < 4; ++i) {
    const Codes bytes =
        hn::TableLookupBytes(codes_from(block.codes[i].get(), 0), codes_from(0x0101010100000000, 0x0303030302020202));
    const Codes low = hn::IfThenElseZero(hn::TestBit(bytes, low_bit), all_codes(1));
    const Codes high = hn::IfThenElseZero(hn::TestBit(bytes, hn::Add(low_bit, low_bit)), all_codes(2));
    store_scaled(out + 16 * i, minus(hn::Or(low, high), 1), scale);
  }
}

// Returns the first or the second 16 codes of a Q4 or Q5 block.
template <class Block>
HWY_INLINE Codes half_of(const Block& block, size_t half) {
  const Codes nibbles = field(load_codes(block.nibbles), 4 * half, 4);
  if constexpr (requires { block.fifth_bits; }) {
    return hn::Or(nibbles, hn::And(spread_bits(block.fifth_bits.get() >> (16 * half)), all_codes(16)));
  }
  return nibbles;
}

template <class Block>
HWY_INLINE void decode_symmetric(const Block& block, int centre, float* out) {
  const float scale = block.scale.get();
  store_scaled(out, minus(half_of(block, 0), centre), scale);
  store_scaled(out + 16, minus(half_of(block, 1), centre), scale);
}

template <class Block>
HWY_INLINE void decode_offset(const Block& block, float* out) {
  const float scale = block.scale.get();
  const float offset = block.offset.get();
  store_scaled(out, half_of(block, 0), scale, offset);
  store_scaled(out + 16, half_of(block, 1), scale, offset);
}

template <class Block>
HWY_INLINE void decode_bytes(const Block& block, float* out) {
  const float scale = block.scale.get();
  for (size_t i = 0; i < Block::kValues; i += 16) store_scaled(out + i, load_codes(block.codes + i), scale);
}

FERRY_BLOCK_DECODER(decode_q4_0, BlockQ4_0) { decode_symmetric(block, 8, out); }
FERRY_BLOCK_DECODER(decode_q5_0, BlockQ5_0) { decode_symmetric(block, 16, out); }
FERRY_BLOCK_DECODER(decode_q4_1, BlockQ4_1) { decode_offset(block, out); }
FERRY_BLOCK_DECODER(decode_q5_1, BlockQ5_1) { decode_offset(block, out); }
FERRY_BLOCK_DECODER(decode_q8_0, BlockQ8_0) { decode_bytes(block, out); }
FERRY_BLOCK_DECODER(decode_q8_1, BlockQ8_1) { decode_bytes(block, out); }
FERRY_BLOCK_DECODER(decode_q8_k, BlockQ8_K) { decode_bytes(block, out); }

template <class Block>
constexpr int kCodeCount = requires {
  &Block::fifth_bits;
}
? 32 : 16;

template <class Block>
HWY_INLINE void put_codes(const Ints* codes, Blocks<Block> out) {
  out.template pack<4, 16>(&Block::nibbles, codes);
  if constexpr (kCodeCount<Block> == 32) out.template pack<1, 1, 4>(&Block::fifth_bits, codes);
}

// Encodes Q4_0 or Q5_0, with the scale at which the value of the largest magnitude gets code 0.
template <class Block>
void round_symmetric(const Floats* values, Blocks<Block> out) {
  constexpr float kCentre = kCodeCount<Block> / 2.0F;
  const Floats scale = peak_of(values, 32) * splat(-1 / kCentre);
  out.put(&Block::scale, scale);
  const Floats inverse = finite_inverse(scale);
  const Floats bias =
      hn::IfThenZeroElse(hn::AndNot(scale == splat(0), inverse_overflows(scale)), splat(kCentre + 0.5F));
  Ints codes[32];
  for (size_t i = 0; i < 32; ++i)
    codes[i] = hn::Min(truncated(values[i] * inverse + bias), ints(kCodeCount<Block> - 1));
  put_codes(codes, out);
}

template <class Block>
void search_symmetric(const Floats* values, const Floats* weights, Blocks<Block> out) {
  const SymmetricFit fit = fit_symmetric<32>(values, weights, kCodeCount<Block> / 2);
  out.put(&Block::scale, fit.scale);
  Ints codes[32];
  for (size_t i = 0; i < 32; ++i) codes[i] = fit.code_of(values[i], kCodeCount<Block> / 2);
  put_codes(codes, out);
}

// Encodes Q4_1 or Q5_1, with the lowest value at code 0 and the highest at the top code.
template <class Block>
void round_offset(const Floats* values, Blocks<Block> out) {
  Floats lowest = values[0];
  Floats highest = values[0];
#pragma GCC unroll 4
  for (size_t i = 1; i < 32; ++i) {
    lowest = lesser(lowest, values[i]);
    highest = hn::Max(highest, values[i]);
  }
  const Floats scale = hn::Abs(highest - lowest) / splat(kCodeCount<Block> - 1);
  out.put(&Block::scale, scale);
  out.put(&Block::offset, lowest);
  const Floats inverse = finite_inverse(scale);
  Ints codes[32];
  for (size_t i = 0; i < 32; ++i) codes[i] = truncated((values[i] - lowest) * inverse + splat(0.5F));
  put_codes(codes, out);
}

template <class Block>
void search_offset(const Floats* values, const Floats* weights, Blocks<Block> out) {
  AffineFit fits[kGroupsInStep];
  fit_affine<32>(values, weights, 32 * kGroupsInStep, kCodeCount<Block> - 1, kWeightedSweep, fits);
  for (size_t block = 0; block < kGroupsInStep; ++block, values += 32) {
    out[block].put(&Block::scale, fits[block].scale);
    out[block].put(&Block::offset, fits[block].minimum);
    Ints codes[32];
    for (size_t i = 0; i < 32; ++i) codes[i] = fits[block].code_of(values[i], kCodeCount<Block> - 1);
    put_codes(codes, out[block]);
  }
}

void round_bytes(const Floats* values, Blocks<BlockQ8_0> out) {
  const Floats scale = largest_magnitude(values, 32) / splat(127);
  out.put(&BlockQ8_0::scale, scale);
  const Floats inverse = finite_inverse(scale);
  Ints codes[32];
  for (size_t i = 0; i < 32; ++i) {
    const Floats level = values[i] * inverse;  // Ties round away from zero, as in C's roundf.
    codes[i] = hn::And(truncated(level + hn::CopySignToAbs(splat(0x1.fffffep-2F), level)), ints(255));
  }
  out.pack<8, 1>(&BlockQ8_0::codes, codes);
}

// Q1_0 keeps each value's sign, and the block's mean magnitude.
void round_to_signs(const Floats* values, Blocks<BlockQ1_0> out) {
  Floats sum = splat(0);
  Ints is_positive[BlockQ1_0::kValues];
  for (size_t i = 0; i < BlockQ1_0::kValues; ++i) {
    sum = sum + hn::Abs(values[i]);
    is_positive[i] = hn::And(minus_one_if(values[i] >= splat(0)), ints(1));
  }
  out.put(&BlockQ1_0::scale, sum / splat(BlockQ1_0::kValues));
  out.pack<1, 1>(&BlockQ1_0::bits, is_positive);
}

FERRY_ENCODER(encode_q1_0, BlockQ1_0, round_to_signs);
FERRY_ENCODER(encode_q4_0, BlockQ4_0, round_symmetric);
FERRY_ENCODER(encode_q5_0, BlockQ5_0, round_symmetric);
FERRY_ENCODER(encode_q4_1, BlockQ4_1, round_offset);
FERRY_ENCODER(encode_q5_1, BlockQ5_1, round_offset);
FERRY_ENCODER(encode_q8_0, BlockQ8_0, round_bytes);
FERRY_WEIGHTED_ENCODER(encode_q4_0_weighted, BlockQ4_0, Sigma2::kOfRow, search_symmetric);
FERRY_WEIGHTED_ENCODER(encode_q5_0_weighted, BlockQ5_0, Sigma2::kOfRow, search_symmetric);
FERRY_WEIGHTED_ENCODER(encode_q4_1_weighted, BlockQ4_1, Sigma2::kOfRow, search_offset, kGroupsInStep);
FERRY_WEIGHTED_ENCODER(encode_q5_1_weighted, BlockQ5_1, Sigma2::kOfRow, search_offset, kGroupsInStep);

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

FERRY_DISPATCH(decode_q1_0);
FERRY_DISPATCH(decode_q2_0);
FERRY_DISPATCH(decode_q4_0);
FERRY_DISPATCH(decode_q4_1);
FERRY_DISPATCH(decode_q5_0);
FERRY_DISPATCH(decode_q5_1);
FERRY_DISPATCH(decode_q8_0);
FERRY_DISPATCH(decode_q8_1);
FERRY_DISPATCH(decode_q8_k);
FERRY_DISPATCH(encode_q1_0);
FERRY_DISPATCH(encode_q4_0);
FERRY_DISPATCH(encode_q4_1);
FERRY_DISPATCH(encode_q5_0);
FERRY_DISPATCH(encode_q5_1);
FERRY_DISPATCH(encode_q8_0);
FERRY_DISPATCH(encode_q4_0_weighted);
FERRY_DISPATCH(encode_q4_1_weighted);
FERRY_DISPATCH(encode_q5_0_weighted);
FERRY_DISPATCH(encode_q5_1_weighted);

constexpr EncodingSpec kQ1_0 = block_spec<BlockQ1_0>("q1_0", decode_q1_0, {encode_q1_0}, {0, 2, 1});
constexpr EncodingSpec kQ2_0 = block_spec<BlockQ2_0>("q2_0", decode_q2_0, {}, {0, 2, 1});
constexpr EncodingSpec kQ4_0 =
    block_spec<BlockQ4_0>("q4_0", decode_q4_0, {encode_q4_0, encode_q4_0_weighted}, {0, 2, 1});
constexpr EncodingSpec kQ4_1 =
    block_spec<BlockQ4_1>("q4_1", decode_q4_1, {encode_q4_1, encode_q4_1_weighted}, {0, 2, 2});
constexpr EncodingSpec kQ5_0 =
    block_spec<BlockQ5_0>("q5_0", decode_q5_0, {encode_q5_0, encode_q5_0_weighted}, {0, 2, 1}, {2, 4, 1});
constexpr EncodingSpec kQ5_1 =
    block_spec<BlockQ5_1>("q5_1", decode_q5_1, {encode_q5_1, encode_q5_1_weighted}, {0, 2, 2}, {4, 4, 1});
constexpr EncodingSpec kQ8_0 = block_spec<BlockQ8_0>("q8_0", decode_q8_0, {encode_q8_0}, {0, 2, 1});
constexpr EncodingSpec kQ8_1 = block_spec<BlockQ8_1>("q8_1", decode_q8_1, {}, {0, 2, 2});
constexpr EncodingSpec kQ8_K = block_spec<BlockQ8_K>("q8_k", decode_q8_k, {}, {0, 4, 1}, {260, 2, 16});

}  // namespace ferry
#endif
