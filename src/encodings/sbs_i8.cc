// gemma.cpp's I8 (see sbs.h), which maps each group's range, from its lowest to its highest value, onto -128 to 127.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/bytes.h"
#include "encodings/sbs.h"
#include "kernels/dispatch.h"
#include "kernels/fused.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "encodings/sbs_i8.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

constexpr size_t kValues = 128;
constexpr hn::Rebind<int8_t, decltype(kFloats)> kCodes;

struct Group {
  uint16_t step;
  uint16_t zero;
  int8_t codes[kValues];
};
constexpr size_t kHeadBytes = offsetof(Group, codes);

HWY_INLINE float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Rounds to bf16, to nearest even. The value must not be NaN.
HWY_INLINE uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

// Computes code * step - zero * step. Both products are exact in f32, so the result is rounded only once, as by a fused
// multiply-add.
HWY_INLINE void decode_group(const std::byte* in, float* out) {
  const float step = from_bf16(load<uint16_t>(in));
  const Floats offset = splat(-from_bf16(load<uint16_t>(in + offsetof(Group, zero))) * step);
  const auto* codes = reinterpret_cast<const int8_t*>(in + kHeadBytes);
  for (size_t i = 0; i < kValues; i += kLanes) {
    hn::StoreU(to_floats(hn::PromoteTo(kInts, hn::LoadU(kCodes, codes + i))) * splat(step) + offset, kFloats, out + i);
  }
}

void decode_i8(const std::byte* in, size_t count, float* out) {
  for (; count >= kValues; count -= kValues, in += sizeof(Group), out += kValues) decode_group(in, out);
  if (count == 0) return;
  std::byte group[sizeof(Group)] = {};
  float values[kValues];
  std::copy_n(in, kHeadBytes + count, group);
  decode_group(group, values);
  std::copy_n(values, count, out);
}

// Returns factor * values + zero, rounded once. A target without FMA uses f64, which holds the product exactly, and
// also the sum wherever the sum's last bits could change the code.
HWY_INLINE Floats fused(float factor, const float* values, float zero) {
  if constexpr (HWY_NATIVE_FMA && HWY_TARGET != HWY_EMU128) {
    return hn::MulAdd(splat(factor), hn::LoadU(kFloats, values), splat(zero));
  } else {
    float sums[kLanes];
    for (size_t i = 0; i < kLanes; ++i) sums[i] = static_cast<float>(double{factor} * values[i] + zero);
    return hn::LoadU(kFloats, sums);
  }
}

// Finds a group's lowest and highest values. Returns false if a value is not finite.
HWY_INLINE bool measure_group(const float* in, float& low, float& high) {
  Floats lows = hn::LoadU(kFloats, in);
  Floats highs = lows;
  Ints magnitudes = ints(0);
  for (size_t i = 0; i < kValues; i += kLanes) {
    const Floats values = hn::LoadU(kFloats, in + i);
    lows = hn::Min(lows, values);
    highs = hn::Max(highs, values);
    magnitudes = hn::Max(magnitudes, bits_of(hn::Abs(values)));
  }
  low = hn::GetLane(hn::MinOfLanes(kFloats, lows));
  high = hn::GetLane(hn::MaxOfLanes(kFloats, highs));
  return hn::AllTrue(kInts, magnitudes < bits_of(splat(HUGE_VALF)));
}

struct Mapping {
  float factor;
  float zero;
};

// Writes a group's step and zero point, and returns false if the group would decode to infinity. gemma.cpp stores wrong
// values when its factor (1 / step) or its int32 zero point overflows. This function uses the same formulas, but caps
// the factor and keeps the zero point as a float.
HWY_INLINE bool write_head(float low, float high, std::byte* out, Mapping& mapping) {
  constexpr float kLargestFactor = 0x1.FEp127F;  // This is the largest finite bf16.
  const float factor = std::min(255 / (high == low ? 1 : high - low), kLargestFactor);
  const uint16_t step = to_bf16(1 / factor);
  // Compilers fuse this multiply-add in gemma.cpp too. Adding 0 turns -0 into +0.
  const uint16_t zero = to_bf16(std::trunc(fused_multiply_add(-factor, low, -128.0F)) + 0.0F);
  store(out, step);
  store(out + offsetof(Group, zero), zero);
  mapping = {from_bf16(to_bf16(factor)), from_bf16(zero)};
  return std::isfinite((std::abs(mapping.zero) + 128) * from_bf16(step));
}

HWY_INLINE void write_codes(const float* in, Mapping mapping, std::byte* out) {
  auto* codes = reinterpret_cast<int8_t*>(out + kHeadBytes);
  for (size_t i = 0; i < kValues; i += kLanes) {
    const Floats bounded = hn::Min(hn::Max(fused(mapping.factor, in + i, mapping.zero), splat(-128)), splat(127));
    hn::StoreU(hn::DemoteTo(kCodes, nearest_int(bounded)), kCodes, codes + i);
  }
}

// The encoder handles this many groups at a time, so that the latencies of their divisions overlap.
constexpr size_t kBatch = 8;

Outcome encode_groups(const float* in, size_t groups, bool more_follow, std::byte* out) {
  float lows[kBatch];
  float highs[kBatch];
  Mapping mappings[kBatch];
  Outcome outcome;
  for (size_t g = 0; g < groups; ++g) {
    if (!measure_group(in + g * kValues, lows[g], highs[g])) return {0, Fault::kNotFinite};
  }
  for (size_t g = 0; g < groups; ++g) {
    if (!write_head(lows[g], highs[g], out + g * sizeof(Group), mappings[g])) return {0, Fault::kOutOfRange};
    // A constant group always has the step 1/255, so a small enough constant becomes zero.
    if (lows[g] == highs[g] && lows[g] != 0 && std::abs(lows[g]) < 0.5F / 255) outcome.underflows += kValues;
  }
  for (size_t g = 0; g < groups; ++g) {
    for (size_t i = 0; more_follow && i < kValues; i += 16) hwy::Prefetch(in + (kBatch + g) * kValues + i);
    write_codes(in + g * kValues, mappings[g], out + g * sizeof(Group));
  }
  return outcome;
}

Outcome encode_i8(const float* in, size_t count, std::byte* out) {
  Outcome outcome;
  while (count >= kValues && outcome.fault == Fault::kNone) {
    const size_t groups = std::min(kBatch, count / kValues);
    outcome += encode_groups(in, groups, count >= 2 * kBatch * kValues, out);
    count -= groups * kValues;
    in += groups * kValues;
    out += groups * sizeof(Group);
  }
  if (count == 0 || outcome.fault != Fault::kNone) return outcome;
  float values[kValues];
  std::fill(std::copy_n(in, count, values), std::end(values), in[0]);
  std::byte group[sizeof(Group)] = {};
  Outcome last = encode_groups(values, 1, false, group);
  last.underflows = std::min<uint64_t>(last.underflows, count);
  outcome += last;
  std::copy_n(group, kHeadBytes + count, out);
  return outcome;
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {
namespace {

FERRY_DISPATCH(decode_i8);
FERRY_DISPATCH(encode_i8);

}  // namespace

constexpr EncodingSpec kSbsI8{.name = "sbs_i8",
                              .block_values = 128,
                              .block_bytes = 132,
                              .head_bytes = 4,
                              .decode = decode_i8,
                              .encode = encode_i8};

}  // namespace ferry
#endif
