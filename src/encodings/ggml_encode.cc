// Encoders for ggml's blocks.
#include <algorithm>

#include "encodings/ggml.h"
#include "encodings/ggml_blocks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "encodings/ggml_encode.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/scale_search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

// As bits, so that a NaN counts as larger than infinity. `count` is a multiple of 16.
HWY_INLINE int32_t largest_magnitude_bits(const float* values, size_t count) {
  Ints peak = hn::Zero(kInts);
  for (size_t i = 0; i < count; i += kLanes) {
    peak = hn::Max(peak, hn::BitCast(kInts, hn::Abs(hn::LoadU(kFloats, values + i))));
  }
  return hn::GetLane(hn::MaxOfLanes(kInts, peak));
}

constexpr int32_t kInfinityBits = 0x7F800000;

// C's roundf, for magnitudes below 2^31: halves go away from zero.
HWY_INLINE Ints round_half_away(Floats value) {
  return hn::ConvertTo(kInts, hn::Add(value, hn::CopySignToAbs(splat(0x1.fffffep-2F), value)));
}

Outcome encode_q8_0_blocks(const float* in, size_t count, std::byte* out) {
  const hn::Rebind<int8_t, decltype(kInts)> bytes;
  auto* block = reinterpret_cast<BlockQ8_0*>(out);
  for (const float* values = in; values < in + count; values += BlockQ8_0::kValues, ++block) {
    const int32_t peak = largest_magnitude_bits(values, BlockQ8_0::kValues);
    if (peak >= kInfinityBits) return {.fault = Fault::kNotFinite};
    const float scale = std::bit_cast<float>(peak) / 127;
    if (!block->scale.set(scale)) return {.fault = Fault::kScaleOverflow};

    // Where the inverse overflows, ggml's codes come from an undefined cast, which on x86 gives 0.
    const Floats inverse = splat(scale > 0x1p-128F ? 1 / scale : 0);
    for (size_t i = 0; i < BlockQ8_0::kValues; i += kLanes) {
      hn::StoreU(hn::DemoteTo(bytes, round_half_away(hn::Mul(hn::LoadU(kFloats, values + i), inverse))), bytes,
                 block->codes + i);
    }
  }
  return {};
}

constexpr size_t kGroupSize = 32;
constexpr size_t kBlockGroups = 8;
constexpr size_t kSearches = std::max<size_t>(2, kBlockGroups / kLanes);
constexpr size_t kBatchGroups = kSearches * kLanes;
constexpr size_t kBatchValues = kBatchGroups * kGroupSize;

// The searches' results, one for each group of a batch.
struct GroupFits {
  HWY_ALIGN float scales[kBatchGroups];
  HWY_ALIGN float negated_minimums[kBatchGroups];
  HWY_ALIGN float multipliers[kBatchGroups];
  HWY_ALIGN float origins[kBatchGroups];
};

HWY_NOINLINE void fit_q4_k_groups(const float* values, GroupFits& fits) {
  AffineSearch<kGroupSize, 15> searches[kSearches];
  for (size_t k = 0; k < kSearches; ++k) {
    // A value's weight is its magnitude plus the root mean square of its group.
    auto& search = searches[k];
    search.values.load(values + k * kLanes * kGroupSize);
    Floats squares = splat(0);
    for (size_t i = 0; i < kGroupSize; ++i) squares = hn::Add(squares, hn::Mul(search.values[i], search.values[i]));
    const Floats typical = hn::Sqrt(hn::Mul(squares, splat(1.0F / kGroupSize)));
    for (size_t i = 0; i < kGroupSize; ++i) search.weights.set(i, hn::Add(typical, hn::Abs(search.values[i])));
    search.start();
  }

  for (int candidate = 0; candidate <= 20; ++candidate) {
    const float steps = -1.0F + 0.1F * static_cast<float>(candidate) + 15;
    for (auto& search : searches) {
      search.assign_codes(steps);
      search.fit();
    }
    for (auto& search : searches) search.keep_if_better();
  }

  for (size_t k = 0; k < kSearches; ++k) {
    hn::Store(searches[k].scale, kFloats, fits.scales + k * kLanes);
    hn::Store(hn::Neg(searches[k].minimum), kFloats, fits.negated_minimums + k * kLanes);
    hn::Store(searches[k].multiplier, kFloats, fits.multipliers + k * kLanes);
    hn::Store(searches[k].origin, kFloats, fits.origins + k * kLanes);
  }
}

// Stores a unit that is a 63rd of the largest of eight numbers, and gives each as a multiple of it, one to a byte.
HWY_INLINE bool to_six_bits(const float* numbers, Half& unit, uint64_t& multiples) {
  float largest = 0;
  for (size_t i = 0; i < kBlockGroups; ++i) largest = std::max(largest, numbers[i]);
  const float inverse = largest > 0 ? 63 / largest : 0;
  multiples = 0;
  for (size_t i = 0; i < kBlockGroups; ++i) {
    const uint64_t low_byte = std::bit_cast<uint32_t>(inverse * numbers[i] + 0x1.8p23F) & 0xFF;  // Of nearest_int.
    multiples |= std::min<uint64_t>(low_byte, 63) << (8 * i);
  }
  return unit.set(largest / 63);
}

// `first` is the block's first group in `fits`.
HWY_INLINE bool pack_q4_k(const float* values, const GroupFits& fits, size_t first, BlockQ4_K& block) {
  uint64_t scales = 0;
  uint64_t minimums = 0;
  if (!to_six_bits(fits.scales + first, block.scale, scales)) return false;
  if (!to_six_bits(fits.negated_minimums + first, block.minimum, minimums)) return false;
  block.groups.set(scales, minimums);

  // The codes are chosen again for the scales as they were stored. A scale stored as 0 keeps those of the search.
  const float scale_unit = block.scale.get();
  const float minimum_unit = block.minimum.get();
  const hn::Rebind<uint8_t, decltype(kInts)> bytes;
  for (size_t pair = 0; pair < kBlockGroups / 2; ++pair) {
    Ints codes[2][kGroupSize / kLanes];
    for (size_t half = 0; half < 2; ++half) {
      const size_t group = 2 * pair + half;
      const float scale = scale_unit * static_cast<float>(scales >> (8 * group) & 63);
      const float minimum = minimum_unit * static_cast<float>(minimums >> (8 * group) & 63);
      for (size_t i = 0; i < kGroupSize / kLanes; ++i) {
        const Floats value = hn::LoadU(kFloats, values + group * kGroupSize + i * kLanes);
        const Floats code = scale != 0 ? hn::Div(hn::Add(value, splat(minimum)), splat(scale))
                                       : hn::Mul(splat(fits.multipliers[first + group]),
                                                 hn::Sub(value, splat(fits.origins[first + group])));
        codes[half][i] = nearest_code(code, 15);
      }
    }
    for (size_t i = 0; i < kGroupSize / kLanes; ++i) {
      hn::StoreU(hn::DemoteTo(bytes, hn::Or(codes[0][i], hn::ShiftLeft<4>(codes[1][i]))), bytes,
                 block.nibbles[pair] + i * kLanes);
    }
  }
  return true;
}

Outcome encode_q4_k_blocks(const float* in, size_t count, std::byte* out) {
  const int32_t peak = largest_magnitude_bits(in, count);
  if (peak >= kInfinityBits) return {.fault = Fault::kNotFinite};

  auto* block = reinterpret_cast<BlockQ4_K*>(out);
  HWY_ALIGN float padded[kBatchValues];
  for (size_t done = 0; done < count; done += kBatchValues) {
    const size_t batch = std::min(kBatchValues, count - done);
    const float* values = in + done;
    if (batch < kBatchValues) {
      std::fill(std::copy_n(values, batch, padded), padded + kBatchValues, 0.0F);
      values = padded;
    }
    GroupFits fits;
    fit_q4_k_groups(values, fits);
    for (size_t at = 0; at < batch; at += BlockQ4_K::kValues) {
      if (!pack_q4_k(values + at, fits, at / kGroupSize, *block++)) return {.fault = Fault::kScaleOverflow};
    }
  }
  return {};
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

HWY_EXPORT(encode_q8_0_blocks);
HWY_EXPORT(encode_q4_k_blocks);

Outcome encode_q8_0(const float* in, size_t count, std::byte* out) {
  return HWY_DYNAMIC_DISPATCH(encode_q8_0_blocks)(in, count, out);
}

Outcome encode_q4_k(const float* in, size_t count, std::byte* out) {
  return HWY_DYNAMIC_DISPATCH(encode_q4_k_blocks)(in, count, out);
}

}  // namespace ferry
#endif
