// ggml's K-quants, whose blocks of 256 values are divided into groups of 16 or 32 (see ggml_blocks.h).
//
// Every encoder has three steps, as ggml's quantize_row_<type>_ref and, with an importance matrix, _impl do:
// 1. It fits a float scale, and in some types a minimum, to each group (affine_search-inl.h, scale_search-inl.h).
// 2. It quantizes those scales in turn, as small integer "multiples" of an f16 "unit" that the block shares.
// 3. It chooses the codes again for the stored scales. A group whose stored scale is 0 keeps the codes from step 1.
#include "encodings/ggml.h"
#include "encodings/ggml_blocks.h"
#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "encodings/ggml_k.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "encodings/ggml_batch-inl.h"
#include "kernels/codes-inl.h"
#include "kernels/scale_search-inl.h"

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
  // `groups` holds eight integer scales and then eight integer minimums, which the block's f16 fields multiply.
  const Codes groups = codes_from(block.groups.scales(), block.groups.minimums());
  HWY_ALIGN float scales[16];
  HWY_ALIGN float minimums[16];
  store_scaled(scales, groups, block.scale.get());
  store_scaled(minimums, groups, -block.minimum.get());
#pragma GCC unroll 1  // Unrolling keeps the scales in registers, from which a broadcast costs more.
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

// Encodes Q2_K, Q4_K and Q5_K, whose groups have both a scale and a minimum.
template <class Block>
class AffineBlock {
  static constexpr bool kTwoBits = std::is_same_v<Block, BlockQ2_K>;
  static constexpr bool kFiveBits = std::is_same_v<Block, BlockQ5_K>;
  static constexpr size_t kSize = kTwoBits ? 16 : 32;
  static constexpr size_t kGroups = kLaneValues / kSize;
  static constexpr int kTopCode = kTwoBits ? 3 : kFiveBits ? 31 : 15;
  static constexpr int kTopMultiple = kTwoBits ? 15 : 63;

 public:
  static void encode(const Floats* values, Blocks<Block> out) {
    // A value's weight is its magnitude. Q4_K and Q5_K add the root mean square of its group.
    Floats weights[kLaneValues];
    for (size_t first = 0; first < kLaneValues; first += kSize) {
      const Floats base = kTwoBits ? splat(0) : hn::Sqrt(sum_of_squares(values + first, kSize) * splat(1.0F / kSize));
      for (size_t i = first; i < first + kSize; ++i) weights[i] = base + hn::Abs(values[i]);
    }
    constexpr Loss kLoss = kTwoBits ? Loss::kAbsolute : Loss::kSquared;
    constexpr Sweep kSweep = kTwoBits || kFiveBits ? Sweep{-0.5F, 0.1F, 16} : Sweep{-1, 0.1F, 21};
    AffineBlock block;
    fit_affine<kSize, kLoss>(values, weights, kLaneValues, kTopCode, kSweep, block.fits_);
    block.store(values, out, multiples_of_largest);
  }

  static void encode_weighted(const Floats* values, const Floats* weights, Blocks<Block> out) {
    AffineBlock block;
    fit_affine<kSize>(values, weights, kLaneValues, kTopCode, kWeightedSweep, block.fits_);
    Floats group_weights[kGroups];
    for (size_t group = 0; group < kGroups; ++group) group_weights[group] = sum_of(weights + group * kSize, kSize);
    block.store(values, out, [&](const Floats* numbers, Ints* multiples) HWY_ATTR {
      const Floats unit = fit_unsigned<kGroups>(numbers, group_weights, kTopMultiple, multiples);
      for (size_t i = 0; kFiveBits && i < kGroups; ++i) multiples[i] = hn::Min(multiples[i], ints(kTopMultiple));
      return unit;
    });
  }

 private:
  // Rounds the groups' scales or minimums so that the largest is kTopMultiple units, and returns the unit.
  static HWY_INLINE Floats multiples_of_largest(const Floats* numbers, Ints* multiples) {
    Floats largest = splat(0);
    for (size_t i = 0; i < kGroups; ++i) largest = greater(largest, numbers[i]);
    const Floats inverse = hn::IfThenElseZero(largest > splat(0), splat(kTopMultiple) / largest);
    for (size_t i = 0; i < kGroups; ++i) {
      multiples[i] =
          hn::Min(hn::And(nearest_int(inverse * numbers[i]), ints(255)), ints(kTwoBits ? 255 : kTopMultiple));
    }
    return largest / splat(kTopMultiple);
  }

  template <class ToMultiples>
  HWY_INLINE void store(const Floats* values, Blocks<Block> out, ToMultiples to_multiples) {
    Floats numbers[kGroups];
    for (size_t group = 0; group < kGroups; ++group) numbers[group] = fits_[group].scale;
    const Floats scale_unit = out.put(&Block::scale, to_multiples(numbers, scales_));
    for (size_t group = 0; group < kGroups; ++group) numbers[group] = hn::Neg(fits_[group].minimum);
    const Floats minimum_unit = out.put(&Block::minimum, to_multiples(numbers, minimums_));
    store_multiples(out);

    Ints codes[kLaneValues];
    for (size_t group = 0; group < kGroups; ++group) {
      const Floats scale = scale_unit * to_floats(scales_[group]);
      const Floats minimum = minimum_unit * to_floats(minimums_[group]);
      const Mask unscaled = scale == splat(0);
      const size_t first = group * kSize;
      for (size_t i = first; i < first + kSize; ++i) codes[i] = nearest_int((values[i] + minimum) / scale, 0, kTopCode);
      if (hn::AllFalse(kFloats, unscaled)) continue;
      for (size_t i = first; i < first + kSize; ++i)
        codes[i] = choose(unscaled, fits_[group].code_of(values[i], kTopCode), codes[i]);
    }
    if constexpr (kTwoBits) {
      out.template pack<2, 32>(&Block::pairs, codes);
    } else {
      out.template pack<4, 32>(&Block::nibbles, codes);
      if constexpr (kFiveBits) out.template pack<1, 32, 4>(&Block::fifth_bits, codes);
    }
  }

  // Packs `scales_` and `minimums_` into the block, and replaces them with the values that a decoder will read back.
  // Those values change only for a negative scale. Its multiple is too wide for its bit field, and as in ggml, the
  // extra bits spill into the next field.
  HWY_INLINE void store_multiples(Blocks<Block> out) {
    Ints bytes[sizeof(Block::groups)];
    const auto low = [](Ints number, int mask) HWY_ATTR { return hn::And(number, ints(mask)); };
    if constexpr (kTwoBits) {
      for (size_t i = 0; i < kGroups; ++i) {
        bytes[i] = low(hn::Or(scales_[i], hn::ShiftLeft<4>(minimums_[i])), 255);
        scales_[i] = low(bytes[i], 15);
        minimums_[i] = hn::ShiftRight<4>(bytes[i]);
      }
    } else {
      for (size_t i = 0; i < 4; ++i) {
        bytes[8 + i] = hn::Or(low(scales_[4 + i], 15), hn::ShiftLeft<4>(low(minimums_[4 + i], 15)));
        for (const auto& [multiples, byte] : {std::pair(scales_, &bytes[i]), std::pair(minimums_, &bytes[4 + i])}) {
          *byte = hn::Or(multiples[i], hn::ShiftLeft<2>(low(multiples[4 + i], 0x30)));
          multiples[i] = low(*byte, 63);
          multiples[4 + i] = hn::Or(low(multiples[4 + i], 15), low(hn::ShiftRight<2>(*byte), 0x30));
        }
      }
    }
    out.template pack<8, 1>(&Block::groups, bytes);
  }

  AffineFit fits_[kGroups];
  Ints scales_[kGroups];
  Ints minimums_[kGroups];
};

// Chooses the 16 codes of a Q3_K or Q6_K group for its stored scale. Lanes whose scale is 0 keep their `codes`.
HWY_INLINE void assign_symmetric(const Floats* values, Floats scale, int half, Ints* codes) {
  const Mask unscaled = scale == splat(0);
  const bool all_scaled = hn::AllFalse(kFloats, unscaled);
  for (size_t i = 0; i < 16; ++i) {
    const Ints code = nearest_int(values[i] / scale, -half, half - 1) + ints(half);
    codes[i] = all_scaled ? code : choose(unscaled, codes[i], code);
  }
}

// Writes a Q3_K block. `multiples` already include their offset of 32.
void store_q3_k(const Floats* values, Floats unit, const Ints* multiples, Ints* codes, Blocks<BlockQ3_K> out) {
  unit = out.put(&BlockQ3_K::scale, unit);
  out.pack<4, 8>(&BlockQ3_K::group_nibbles, multiples);
  out.pack<2, 4, 4>(&BlockQ3_K::group_pairs, multiples);
  for (size_t group = 0; group < 16; ++group) {
    assign_symmetric(values + 16 * group, unit * to_floats(multiples[group] - ints(32)), 4, codes + 16 * group);
  }
  out.pack<2, 32>(&BlockQ3_K::pairs, codes);
  out.pack<1, 32, 2>(&BlockQ3_K::third_bits, codes);
}

void move_q3_k(const Floats* values, const Floats* weights, Blocks<BlockQ3_K> out) {
  Floats scales[16];
  Ints codes[kLaneValues];
  fit_symmetric_by_moves<16, 16>(values, weights, 4, scales, codes);
  const Floats peak = peak_of(scales, 16);
  const SymmetricFit fit{splat(0), hn::IfThenZeroElse(peak == splat(0), splat(-32) / peak)};
  Ints multiples[16];
  for (size_t group = 0; group < 16; ++group) multiples[group] = fit.code_of(scales[group], 32);
  store_q3_k(values, inverse_of(fit.multiplier), multiples, codes, out);
}

void search_q3_k(const Floats* values, const Floats* weights, Blocks<BlockQ3_K> out) {
  Floats scales[16];
  Floats group_weights[16];
  Ints codes[kLaneValues];
  for (size_t group = 0; group < 16; ++group) {
    const SymmetricFit fit = fit_symmetric<16>(values + 16 * group, weights + 16 * group, 4);
    scales[group] = fit.scale;
    group_weights[group] = sum_of(weights + 16 * group, 16);
    for (size_t i = 16 * group; i < 16 * (group + 1); ++i) codes[i] = fit.code_of(values[i], 4);
  }
  const SymmetricFit fit = fit_symmetric<16>(scales, group_weights, 32);
  Ints multiples[16];
  for (size_t group = 0; group < 16; ++group) multiples[group] = fit.code_of(scales[group], 32);
  store_q3_k(values, fit.scale, multiples, codes, out);
}

void search_q6_k(const Floats* values, const Floats* weights, Blocks<BlockQ6_K> out) {
  SymmetricFit fits[16];
  Floats scales[16];
  for (size_t group = 0; group < 16; ++group) {
    fits[group] = fit_symmetric<16>(values + 16 * group, weights + 16 * group, 32);
    scales[group] = fits[group].scale;
  }
  // As in ggml, a block whose scales are all negligible is stored as zeros.
  const Peak peak(scales, 16);
  const Floats multiplier = hn::IfThenZeroElse(peak.negligible, splat(-128) / peak.value);
  const Floats unit = out.put(&BlockQ6_K::scale, inverse_of(multiplier));

  Ints multiples[16];
  Ints codes[kLaneValues];
  for (size_t group = 0; group < 16; ++group) {
    const Ints multiple = nearest_int(multiplier * scales[group], -128, 127);
    multiples[group] = hn::And(multiple, ints(255));
    const Floats scale = unit * to_floats(multiple);
    if (!hn::AllFalse(kFloats, scale == splat(0))) {
      fits[group].multiplier = hn::IfThenZeroElse(peak.negligible, fits[group].multiplier);
      for (size_t i = 16 * group; i < 16 * (group + 1); ++i) codes[i] = fits[group].code_of(values[i], 32);
    }
    assign_symmetric(values + 16 * group, scale, 32, codes + 16 * group);
  }
  out.pack<8, 1>(&BlockQ6_K::groups, multiples);
  out.pack<4, 64>(&BlockQ6_K::nibbles, codes);
  out.pack<2, 32, 4>(&BlockQ6_K::pairs, codes);
}

FERRY_ENCODER(encode_q2_k, BlockQ2_K, AffineBlock<BlockQ2_K>::encode);
FERRY_ENCODER(encode_q3_k, BlockQ3_K, weigh_by_squares<BlockQ3_K, move_q3_k>);
FERRY_ENCODER(encode_q4_k, BlockQ4_K, AffineBlock<BlockQ4_K>::encode);
FERRY_ENCODER(encode_q5_k, BlockQ5_K, AffineBlock<BlockQ5_K>::encode);
FERRY_ENCODER(encode_q6_k, BlockQ6_K, weigh_by_squares<BlockQ6_K, search_q6_k>);
FERRY_WEIGHTED_ENCODER(encode_q2_k_weighted, BlockQ2_K, Sigma2::kOfBlock, AffineBlock<BlockQ2_K>::encode_weighted);
FERRY_WEIGHTED_ENCODER(encode_q3_k_weighted, BlockQ3_K, Sigma2::kTwiceOfBlock, search_q3_k);
FERRY_WEIGHTED_ENCODER(encode_q4_k_weighted, BlockQ4_K, Sigma2::kTwiceOfBlock, AffineBlock<BlockQ4_K>::encode_weighted);
FERRY_WEIGHTED_ENCODER(encode_q5_k_weighted, BlockQ5_K, Sigma2::kTwiceOfBlock, AffineBlock<BlockQ5_K>::encode_weighted);
FERRY_WEIGHTED_ENCODER(encode_q6_k_weighted, BlockQ6_K, Sigma2::kNone, search_q6_k);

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
FERRY_DISPATCH(encode_q2_k);
FERRY_DISPATCH(encode_q3_k);
FERRY_DISPATCH(encode_q4_k);
FERRY_DISPATCH(encode_q5_k);
FERRY_DISPATCH(encode_q6_k);
FERRY_DISPATCH(encode_q2_k_weighted);
FERRY_DISPATCH(encode_q3_k_weighted);
FERRY_DISPATCH(encode_q4_k_weighted);
FERRY_DISPATCH(encode_q5_k_weighted);
FERRY_DISPATCH(encode_q6_k_weighted);

constexpr EncodingSpec kQ2_K =
    block_spec<BlockQ2_K>("q2_k", decode_q2_k, {encode_q2_k, encode_q2_k_weighted}, {80, 2, 2});
constexpr EncodingSpec kQ3_K =
    block_spec<BlockQ3_K>("q3_k", decode_q3_k, {encode_q3_k, encode_q3_k_weighted}, {108, 2, 1});
constexpr EncodingSpec kQ4_K =
    block_spec<BlockQ4_K>("q4_k", decode_q4_k, {encode_q4_k, encode_q4_k_weighted}, {0, 2, 2});
constexpr EncodingSpec kQ5_K =
    block_spec<BlockQ5_K>("q5_k", decode_q5_k, {encode_q5_k, encode_q5_k_weighted}, {0, 2, 2});
constexpr EncodingSpec kQ6_K =
    block_spec<BlockQ6_K>("q6_k", decode_q6_k, {encode_q6_k, encode_q6_k_weighted}, {208, 2, 1});

}  // namespace ferry
#endif
