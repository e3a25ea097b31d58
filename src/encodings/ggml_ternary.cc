// Decoders for ggml's ternary blocks.
#include "encodings/ggml.h"
#include "encodings/ggml_blocks.h"
#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "encodings/ggml_ternary.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

// Returns the leading base-3 digit of each fraction, less one, and moves the next digit up.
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

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

FERRY_DISPATCH(decode_tq1_0);
FERRY_DISPATCH(decode_tq2_0);

constexpr EncodingSpec kTQ1_0 = block_spec<BlockTQ1_0>("tq1_0", decode_tq1_0, nullptr, {52, 2, 1});
constexpr EncodingSpec kTQ2_0 = block_spec<BlockTQ2_0>("tq2_0", decode_tq2_0, nullptr, {64, 2, 1});

}  // namespace ferry
#endif
