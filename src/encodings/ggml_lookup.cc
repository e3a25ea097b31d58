// ggml's blocks whose nibbles pick from a table of 16 unevenly spaced levels: IQ4_NL, IQ4_XS, MXFP4 and NVFP4. The IQ4
// encoders follow ggml's quantize_row_iq4_nl_impl, which tries 16 scales for each 32 values and keeps the one with the
// greatest gain (see scale_search-inl.h). MXFP4 takes its power-of-two scale from the largest magnitude.
#include <bit>
#include <numbers>

#include "encodings/ggml.h"
#include "encodings/ggml_blocks.h"
#include "encodings/ggml_tables.h"
#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "encodings/ggml_lookup.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "encodings/ggml_batch-inl.h"
#include "encodings/iq4_levels-inl.h"
#include "kernels/codes-inl.h"
#include "kernels/scale_search-inl.h"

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
  // The scale is 2^(exponent - 128), which is a subnormal f32 for the exponents 0 and 1.
  const uint32_t bits = block.exponent < 2 ? 1U << (21 + block.exponent) : (block.exponent - 1U) << 23;
  decode_nibbles(block.nibbles, kDoubledFp4Levels, std::bit_cast<float>(bits), out);
}

// Returns half of an E4M3 scale, because kDoubledFp4Levels are twice the real levels. As in ggml, the sign bit is
// ignored, and the NaN code 0x7F reads as 0 while 0xFF does not.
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

// Returns the best scale for 32 values. Like ggml, it tries the multiplier that maps the values' peak to 127, and then
// those that map it to each integer from -134 to -120.
HWY_NOINLINE Floats fit_levels(const Floats* values, const Floats* weights) {
  constexpr size_t kCount = 15;
  constexpr size_t kInStep = 3;
  const Peak peak(values, 32);
  Floats multipliers[kCount];
  for (size_t k = 0; k < kCount; ++k) multipliers[k] = splat(static_cast<float>(k) - 134) / peak.value;

  // The largest multiplier is 134 / 120 of the smallest, and neighbouring borders differ by a greater ratio. So a value
  // crosses at most one border during the search, and its terms for both sides can be computed in advance.
  struct Choice {
    Floats border;
    Correlation below, above;
  } choices[32];
  auto first = Correlation::zero();
  const Floats first_multiplier = splat(1) / (peak.value / splat(127));
  for (size_t i = 0; i < 32; ++i) {
    const auto term = [&](Floats level) HWY_ATTR {
      const Floats weighted = weights[i] * level;
      return Correlation{weighted * values[i], weighted * level};
    };
    first += term(level_of(nearest_code(first_multiplier * values[i])));
    const Floats innermost = multipliers[kCount - 1] * values[i];
    const Ints outward = nearest_code(innermost) + minus_one_if(innermost < splat(0));
    const Step step(hn::Min(hn::Max(outward, ints(0)), ints(14)));
    choices[i] = {step.border(), term(step.below), term(step.above)};
  }

  BestScale best(first);
#pragma GCC unroll 1
  for (size_t start = 0; start < kCount; start += kInStep) {
    Correlation sums[kInStep];
    for (Correlation& own : sums) own = Correlation::zero();
    for (size_t i = 0; i < 32; ++i) {
      const Choice& choice = choices[i];
      for (size_t k = 0; k < kInStep; ++k) {
        const Mask below = multipliers[start + k] * values[i] < choice.border;
        sums[k] += {choose(below, choice.below.product, choice.above.product),
                    choose(below, choice.below.square, choice.above.square)};
      }
    }
    for (const Correlation& own : sums) best.offer(own);
  }
  return hn::IfThenZeroElse(peak.negligible, best.scale());
}

HWY_INLINE void assign_levels(const Floats* values, Floats scale, Ints* codes) {
  const Floats inverse = inverse_of(scale);
  for (size_t i = 0; i < 32; ++i) codes[i] = nearest_code(inverse * values[i]);
}

void search_iq4_nl(const Floats* values, const Floats* weights, Blocks<BlockIQ4_NL> out) {
  const Floats scale = fit_levels(values, weights);
  out.put(&BlockIQ4_NL::scale, scale);
  Ints codes[32];
  assign_levels(values, scale, codes);
  out.pack<4, 16>(&BlockIQ4_NL::nibbles, codes);
}

void search_iq4_xs(const Floats* values, const Floats* weights, Blocks<BlockIQ4_XS> out) {
  Floats scales[8];
  for (size_t group = 0; group < 8; ++group) scales[group] = fit_levels(values + 32 * group, weights + 32 * group);
  const Floats unit = peak_of(scales, 8) * splat(-1.0F / 32);
  out.put(&BlockIQ4_XS::scale, unit);

  Ints multiples[8];
  Ints codes[kLaneValues];
  for (size_t group = 0; group < 8; ++group) {
    const Ints multiple = nearest_int(inverse_of(unit) * scales[group], -32, 31);
    assign_levels(values + 32 * group, unit * to_floats(multiple), codes + 32 * group);
    multiples[group] = multiple + ints(32);
  }
  out.pack<4, 1>(&BlockIQ4_XS::group_nibbles, multiples);
  out.pack<2, 1, 4>(&BlockIQ4_XS::group_pairs, multiples);
  out.pack<4, 16>(&BlockIQ4_XS::nibbles, codes);
}

// Returns floorf(log2f(magnitude)) for a positive magnitude. That is the float's exponent, except just below a power of
// two, where log2f rounds up to a whole number. The approximation log2(f) = (f - 1) * log2(e), for f near 1, detects
// that case.
HWY_INLINE Ints floor_of_log2(Floats magnitude) {
  const Mask subnormal = magnitude < splat(0x1p-126F);
  const Ints bits = bits_of(choose(subnormal, magnitude * splat(0x1p32F), magnitude));
  const Ints above = hn::ShiftRight<23>(bits) - choose(subnormal, ints(126 + 32), ints(126));
  const Floats fraction = from_bits(hn::Or(hn::And(bits, ints(0x7FFFFF)), bits_of(splat(0.5F))));
  const Floats whole = to_floats(above);
  return above + minus_one_if(whole + (fraction - splat(1)) * splat(std::numbers::log2e_v<float>) < whole);
}

void round_mxfp4(const Floats* values, Blocks<BlockMXFP4> out) {
  // Below 2^-125 the exponent wraps around, as ggml's does on x86, and every code is 0.
  const Floats largest = largest_magnitude(values, 32);
  const Ints exponent = choose(largest == splat(0), ints(0), hn::And(floor_of_log2(largest) + ints(125), ints(255)));
  out.pack<8, 1>(&BlockMXFP4::exponent, &exponent);
  const Floats unit = from_bits(
      hn::IfThenElse(exponent < ints(2), hn::ShiftLeft<21>(exponent + ints(1)), hn::ShiftLeft<23>(exponent - ints(1))));

  // A tie goes to the smaller level. A level that overflows is never the nearest.
  Floats borders[7];
  for (size_t k = 0; k < 7; ++k) {
    borders[k] =
        unit * splat(kDoubledFp4Levels[k]) * splat(0.5F) + unit * splat(kDoubledFp4Levels[k + 1]) * splat(0.5F);
  }
  Ints codes[32];
  for (size_t i = 0; i < 32; ++i) {
    Ints code = hn::And(minus_one_if(values[i] < hn::Neg(borders[0])), ints(8));
    for (const Floats& border : borders) code = code - minus_one_if(hn::Abs(values[i]) > border);
    codes[i] = code;
  }
  out.pack<4, 16>(&BlockMXFP4::nibbles, codes);
}

FERRY_ENCODER(encode_iq4_nl, BlockIQ4_NL, weigh_by_squares<BlockIQ4_NL, search_iq4_nl>);
FERRY_ENCODER(encode_iq4_xs, BlockIQ4_XS, weigh_by_squares<BlockIQ4_XS, search_iq4_xs>);
FERRY_ENCODER(encode_mxfp4, BlockMXFP4, round_mxfp4);
FERRY_WEIGHTED_ENCODER(encode_iq4_nl_weighted, BlockIQ4_NL, Sigma2::kTwiceOfBlock, search_iq4_nl);
FERRY_WEIGHTED_ENCODER(encode_iq4_xs_weighted, BlockIQ4_XS, Sigma2::kTwiceOfBlock, search_iq4_xs);

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

FERRY_DISPATCH(decode_iq4_nl);
FERRY_DISPATCH(decode_iq4_xs);
FERRY_DISPATCH(decode_mxfp4);
FERRY_DISPATCH(decode_nvfp4);
FERRY_DISPATCH(encode_iq4_nl);
FERRY_DISPATCH(encode_iq4_xs);
FERRY_DISPATCH(encode_mxfp4);
FERRY_DISPATCH(encode_iq4_nl_weighted);
FERRY_DISPATCH(encode_iq4_xs_weighted);

constexpr EncodingSpec kIQ4_NL =
    block_spec<BlockIQ4_NL>("iq4_nl", decode_iq4_nl, {encode_iq4_nl, encode_iq4_nl_weighted}, {0, 2, 1});
constexpr EncodingSpec kIQ4_XS =
    block_spec<BlockIQ4_XS>("iq4_xs", decode_iq4_xs, {encode_iq4_xs, encode_iq4_xs_weighted}, {0, 2, 2});
constexpr EncodingSpec kMXFP4 = block_spec<BlockMXFP4>("mxfp4", decode_mxfp4, {encode_mxfp4});
constexpr EncodingSpec kNVFP4 = block_spec<BlockNVFP4>("nvfp4", decode_nvfp4, {});

}  // namespace ferry
#endif
