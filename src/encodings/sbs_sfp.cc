// SFP is the upper half of a float, shortened. So both directions work on 16-bit lanes.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "encodings/sbs.h"
#include "kernels/dispatch.h"
#include "kernels/magnitude.h"
#include "kernels/minifloat.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "encodings/sbs_sfp.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<uint32_t> kDwords;
constexpr hn::ScalableTag<uint16_t> kWords;
constexpr hn::ScalableTag<int16_t> kSignedWords;
constexpr hn::ScalableTag<uint8_t> kBytes;
constexpr size_t kLanes = hn::MaxLanes(kFloats);
constexpr size_t kStep = 4 * kLanes;  // One vector of bytes.
using Words = hn::Vec<decltype(kWords)>;
using SignedWords = hn::Vec<decltype(kSignedWords)>;

HWY_INLINE Words words(uint16_t value) { return hn::Set(kWords, value); }

// 2 * kLanes values.
HWY_INLINE void decode_vector(const uint8_t* in, float* out) {
  const auto extended = hn::PromoteTo(
      kSignedWords, hn::LoadU(hn::Rebind<int8_t, decltype(kWords)>(), reinterpret_cast<const int8_t*>(in)));
  const SignedWords code = hn::And(extended, hn::Set(kSignedWords, 0x7F));
  // Below 64, a step of the code is two steps of the 3-bit mantissa.
  const SignedWords steps = code + hn::Min(code, hn::Set(kSignedWords, 64));
  const SignedWords magnitude =
      hn::IfThenZeroElse(code == hn::Zero(kSignedWords), hn::ShiftLeft<4>(steps) + hn::Set(kSignedWords, 0x3400));
  const Words upper = hn::Or(hn::BitCast(kWords, magnitude), hn::And(hn::BitCast(kWords, extended), words(0x8000)));
  const hn::Half<decltype(kWords)> half;
  hn::StoreU(hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kDwords, hn::LowerHalf(half, upper)))), kFloats, out);
  hn::StoreU(hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kDwords, hn::UpperHalf(half, upper)))), kFloats,
             out + kLanes);
}

void decode_sfp(const std::byte* bytes, size_t count, float* out) {
  const auto* in = reinterpret_cast<const uint8_t*>(bytes);
  size_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    decode_vector(in + i, out + i);
    decode_vector(in + i + 2 * kLanes, out + i + 2 * kLanes);
  }
  for (; i < count; i += 2 * kLanes) {
    const size_t rest = std::min(2 * kLanes, count - i);
    uint8_t codes[2 * kLanes] = {};
    float values[2 * kLanes];
    std::copy_n(in + i, rest, codes);
    decode_vector(codes, values);
    std::copy_n(values, rest, out + i);
  }
}

HWY_INLINE Words upper_halves(const float* in) {
  return hn::ConcatOdd(kWords, hn::BitCast(kWords, hn::LoadU(kFloats, in + kLanes)),
                       hn::BitCast(kWords, hn::LoadU(kFloats, in)));
}

// One more than the code, or 0 for a value that is flushed. As in gemma.cpp, the mantissa is first cut to 6 bits, and
// then rounded to nearest even.
HWY_INLINE Words codes_plus_one(Words upper, SignedWords& peak) {
  const Words magnitude = hn::And(upper, words(0x7FFE));
  peak = hn::Max(peak, hn::BitCast(kSignedWords, magnitude));
  // Doubling what lies above 2^-7 lets one shift serve both widths of mantissa.
  const Words stretched = magnitude + hn::SaturatedSub(magnitude, words(0x3C00));
  const Words rounded = stretched + hn::And(hn::ShiftRight<5>(stretched), words(1));
  return hn::ShiftRight<5>(hn::SaturatedSub(rounded, words(415 * 32 - 15)));
}

HWY_INLINE void encode_vector(const float* in, uint8_t* out, SignedWords& peak) {
  const Words first = upper_halves(in);
  const Words second = upper_halves(in + 2 * kLanes);
  const auto signs =
      hn::And(hn::ConcatOdd(kBytes, hn::BitCast(kBytes, second), hn::BitCast(kBytes, first)), hn::Set(kBytes, 0x80));
  const auto raised = hn::ConcatEven(kBytes, hn::BitCast(kBytes, codes_plus_one(second, peak)),
                                     hn::BitCast(kBytes, codes_plus_one(first, peak)));
  const auto codes = hn::Max(raised, hn::Set(kBytes, 2)) - hn::Set(kBytes, 1);  // Code 0 means zero, not 2^-23.
  hn::StoreU(hn::IfThenZeroElse(raised == hn::Zero(kBytes), hn::Or(codes, signs)), kBytes, out);
}

// Returns whether a value may be out of range.
HWY_INLINE bool encode_run(const float* in, size_t count, uint8_t* out) {
  constexpr int16_t kUpperOfLargest = 0x3FF0;
  SignedWords peak = hn::Zero(kSignedWords);
  size_t i = 0;
  for (; i + kStep <= count; i += kStep) encode_vector(in + i, out + i, peak);
  if (i < count) {
    float values[kStep] = {};
    uint8_t codes[kStep];
    std::copy(in + i, in + count, values);
    encode_vector(values, codes, peak);
    std::copy_n(codes, count - i, out + i);
  }
  return !hn::AllTrue(kSignedWords, peak < hn::Set(kSignedWords, kUpperOfLargest));
}

Outcome encode_sfp(const float* in, size_t count, std::byte* out) {
  constexpr size_t kRun = 4096;
  for (size_t first = 0; first < count; first += kRun) {
    const size_t size = std::min(kRun, count - first);
    if (!encode_run(in + first, size, reinterpret_cast<uint8_t*>(out) + first)) continue;
    if (const Fault fault = sfp_fault(largest_magnitude(in + first, size)); fault != Fault::kNone) return {0, fault};
  }
  return {};
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {
namespace {

FERRY_DISPATCH(decode_sfp);
FERRY_DISPATCH(encode_sfp);

}  // namespace

Fault sfp_fault(float largest) {
  if (largest <= kLargestSfp) return Fault::kNone;
  return std::isfinite(largest) ? Fault::kOutOfRange : Fault::kNotFinite;
}

constexpr EncodingSpec kSfp{
    .name = "sfp", .block_bytes = 1, .largest = kLargestSfp, .decode = decode_sfp, .encode = encode_sfp};

constexpr EncodingSpec kScaledF32{
    .name = "f32", .block_bytes = 4, .decode = [](const std::byte* in, size_t count, float* out) {
      std::memcpy(out, in, count * sizeof(float));
    }};

constexpr EncodingSpec kScaledBF16{
    .name = "bf16", .block_bytes = 2, .decode = [](const std::byte* in, size_t count, float* out) {
      widen(kBrain, in, count, out);
    }};

}  // namespace ferry
#endif
