// ggml's ternary blocks, TQ1_0 and TQ2_0, in which each value is -1, 0 or 1 times the block's largest magnitude.
#include "encodings/ggml.h"
#include "encodings/ggml_blocks.h"
#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "encodings/ggml_ternary.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "encodings/ggml_batch-inl.h"
#include "kernels/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

// Returns the leading base-3 digit of each fraction, minus one, and shifts the next digit into its place.
HWY_INLINE Codes take_digit(Codes& fractions) {
  const Codes at_least_one = hn::VecFromMask(kCodes, hn::Gt(fractions, all_codes(85)));
  const Codes two = hn::VecFromMask(kCodes, hn::Gt(fractions, all_codes(170)));
  fractions = hn::Add(fractions, hn::Add(fractions, fractions));
  return hn::Sub(hn::Not(at_least_one), two);
}

FERRY_BLOCK_DECODER(decode_tq1_0, BlockTQ1_0) {
  const float scale = block.scale.get();
  Codes first = load_codes(block.long_run);
  Codes second = load_codes(block.long_run + 16);
  Codes third = load_codes(block.short_run);
  for (size_t digit = 0; digit < 5; ++digit) {
    store_scaled(out + 32 * digit, take_digit(first), scale);
    store_scaled(out + 32 * digit + 16, take_digit(second), scale);
    store_scaled(out + 160 + 16 * digit, take_digit(third), scale);
  }

  const hn::Full128<uint32_t> words;
  HWY_ALIGN uint32_t digits[4];
  Codes last = codes_from(block.last_run.get(), 0);
  for (uint32_t& digit : digits) digit = hn::GetLane(hn::BitCast(words, take_digit(last)));
  store_scaled(out + 240, load_codes(digits), scale);
}

FERRY_BLOCK_DECODER(decode_tq2_0, BlockTQ2_0) {
  const float scale = block.scale.get();
#pragma GCC unroll 16
  for (size_t group = 0; group < 16; ++group)
    store_scaled(out + 16 * group, minus(bit_pairs(block.pairs, group), 1), scale);
}

// Stores the scale, and rounds each value to a digit from 0 to 2.
template <class Block>
HWY_INLINE void round_to_digits(const Floats* values, Blocks<Block> out, Ints* digits) {
  const Floats scale = largest_magnitude(values, kLaneValues);
  out.put(&Block::scale, scale);
  const Floats inverse = finite_inverse(scale);
  for (size_t i = 0; i < kLaneValues; ++i) {
    const Floats level = values[i] * inverse;
    digits[i] = ints(1) + minus_one_if(hn::Le(level, splat(-0.5F))) - minus_one_if(hn::Ge(level, splat(0.5F)));
  }
}

template <size_t Digits, class Run>
HWY_INLINE void put_fractions(Run BlockTQ1_0::*run, const Ints* digits, Blocks<BlockTQ1_0> out) {
  Ints bytes[sizeof(Run)];
  for (size_t i = 0; i < sizeof(Run); ++i) {
    Ints number = ints(0);
    for (size_t place = 0; place < 5; ++place) {
      number = number + number + number + (place < Digits ? digits[place * sizeof(Run) + i] : ints(0));
    }
    bytes[i] = truncated(to_floats(number) * splat(256.0F / 243) + splat(242.5F / 243));  // This rounds up.
  }
  out.pack<8, 1>(run, bytes);
}

void round_to_fractions(const Floats* values, Blocks<BlockTQ1_0> out) {
  Ints digits[kLaneValues];
  round_to_digits(values, out, digits);
  put_fractions<5>(&BlockTQ1_0::long_run, digits, out);
  put_fractions<5>(&BlockTQ1_0::short_run, digits + 160, out);
  put_fractions<4>(&BlockTQ1_0::last_run, digits + 240, out);
}

void round_to_pairs(const Floats* values, Blocks<BlockTQ2_0> out) {
  Ints digits[kLaneValues];
  round_to_digits(values, out, digits);
  out.pack<2, 32>(&BlockTQ2_0::pairs, digits);
}

FERRY_ENCODER(encode_tq1_0, BlockTQ1_0, round_to_fractions);
FERRY_ENCODER(encode_tq2_0, BlockTQ2_0, round_to_pairs);

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

FERRY_DISPATCH(decode_tq1_0);
FERRY_DISPATCH(decode_tq2_0);
FERRY_DISPATCH(encode_tq1_0);
FERRY_DISPATCH(encode_tq2_0);

constexpr EncodingSpec kTQ1_0 = block_spec<BlockTQ1_0>("tq1_0", decode_tq1_0, {encode_tq1_0}, {52, 2, 1});
constexpr EncodingSpec kTQ2_0 = block_spec<BlockTQ2_0>("tq2_0", decode_tq2_0, {encode_tq2_0}, {64, 2, 1});

}  // namespace ferry
#endif
