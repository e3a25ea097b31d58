// gemma.cpp's SFP (see sbs.h). An SFP byte depends only on the upper 16 bits of a float, so both directions work on
// lanes of 8 and 16 bits. Magnitudes from 2^-7 up keep three bits of mantissa, and smaller ones keep two.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "encodings/sbs.h"
#include "kernels/dispatch.h"
#include "kernels/magnitude.h"
#include "kernels/minifloat.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "encodings/sbs_sfp.cc"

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

// Interleaving works within each 128-bit block of a vector. This permutation first deals the codes to those blocks
// round-robin, four at a time, which makes the floats come out in order.
constexpr auto kDealing = [] {
  std::array<uint32_t, kLanes> order{};
  for (size_t i = 0; i < kLanes; ++i) order[i] = static_cast<uint32_t>(i % 4 * (kLanes / 4) + i / 4);
  return order;
}();

HWY_INLINE void store_widened(Words upper, float* out) {
  hn::StoreU(hn::BitCast(kFloats, hn::InterleaveLower(kWords, words(0), upper)), kFloats, out);
  hn::StoreU(hn::BitCast(kFloats, hn::InterleaveUpper(kWords, words(0), upper)), kFloats, out + kLanes);
}

HWY_INLINE void decode_vector(const uint8_t* in, float* out) {
  const auto bytes = hn::BitCast(kBytes, hn::TableLookupLanes(hn::BitCast(kDwords, hn::LoadU(kBytes, in)),
                                                              hn::SetTableIndices(kDwords, kDealing.data())));
  const auto code = hn::And(bytes, hn::Set(kBytes, 0x7F));
  // Below 64, a step of the code is two steps of the 3-bit mantissa.
  const auto steps = code + hn::Min(code, hn::Set(kBytes, 64));
  const auto exponent = hn::IfThenZeroElse(code == hn::Zero(kBytes), hn::ShiftRight<4>(steps) + hn::Set(kBytes, 0x34));
  const auto high = hn::Or(exponent, hn::Xor(bytes, code));
  const auto low = hn::ShiftLeft<4>(steps);
  store_widened(hn::BitCast(kWords, hn::InterleaveLower(kBytes, low, high)), out);
  store_widened(hn::BitCast(kWords, hn::InterleaveUpper(kBytes, low, high)), out + 2 * kLanes);
}

void decode_sfp(const std::byte* bytes, size_t count, float* out) {
  const auto* in = reinterpret_cast<const uint8_t*>(bytes);
  size_t i = 0;
  for (; i + kStep <= count; i += kStep) decode_vector(in + i, out + i);
  if (i == count) return;
  uint8_t codes[kStep] = {};
  float values[kStep];
  std::copy(in + i, in + count, codes);
  decode_vector(codes, values);
  std::copy_n(values, count - i, out + i);
}

HWY_INLINE Words upper_halves(const float* in) {
  return hn::ConcatOdd(kWords, hn::BitCast(kWords, hn::LoadU(kFloats, in + kLanes)),
                       hn::BitCast(kWords, hn::LoadU(kFloats, in)));
}

// Returns each code plus one, or 0 for a value that is flushed to zero. As in gemma.cpp, the mantissa is first cut to 6
// bits, and then rounded to nearest even.
HWY_INLINE Words codes_plus_one(Words upper, SignedWords& peak) {
  const Words magnitude = hn::And(upper, words(0x7FFE));
  peak = hn::Max(peak, hn::BitCast(kSignedWords, magnitude));
  // Doubling the part of the bit pattern above 2^-7 lets one shift serve both widths of mantissa.
  const Words stretched = magnitude + hn::SaturatedSub(magnitude, words(0x3C00));
  const Words rounded = stretched + hn::And(hn::ShiftRight<5>(stretched), words(1));
  return hn::ShiftRight<5>(hn::SaturatedSub(rounded, words(415 * 32 - 15)));
}

// The largest magnitude and the least result of `codes_plus_one` so far, which reveal overflow and underflow.
struct Extremes {
  SignedWords peak;
  hn::Vec<decltype(kBytes)> least;
};

HWY_INLINE void encode_vector(const float* in, uint8_t* out, Extremes& seen) {
  const Words first = upper_halves(in);
  const Words second = upper_halves(in + 2 * kLanes);
  const auto signs =
      hn::And(hn::ConcatOdd(kBytes, hn::BitCast(kBytes, second), hn::BitCast(kBytes, first)), hn::Set(kBytes, 0x80));
  const auto raised = hn::ConcatEven(kBytes, hn::BitCast(kBytes, codes_plus_one(second, seen.peak)),
                                     hn::BitCast(kBytes, codes_plus_one(first, seen.peak)));
  seen.least = hn::Min(seen.least, raised);
  const auto codes = hn::Max(raised, hn::Set(kBytes, 2)) - hn::Set(kBytes, 1);  // Code 0 means zero, not 2^-23.
  hn::StoreU(hn::IfThenZeroElse(raised == hn::Zero(kBytes), hn::Or(codes, signs)), kBytes, out);
}

// The vector loop only detects that some value may be out of range or flushed to zero. Only then does a second pass
// find the fault or count the underflows.
HWY_INLINE Outcome encode_run(const float* in, size_t count, uint8_t* out) {
  constexpr int16_t kUpperOfLargest = 0x3FF0;
  constexpr float kSmallestKept = 0x1.Ep-24F;
  Extremes seen{hn::Zero(kSignedWords), hn::Set(kBytes, 1)};
  size_t i = 0;
  for (; i + kStep <= count; i += kStep) encode_vector(in + i, out + i, seen);
  if (i < count) {
    float values[kStep] = {};
    uint8_t codes[kStep];
    std::copy(in + i, in + count, values);
    encode_vector(values, codes, seen);
    std::copy_n(codes, count - i, out + i);
  }
  Outcome outcome;
  if (!hn::AllTrue(kSignedWords, seen.peak < hn::Set(kSignedWords, kUpperOfLargest)))
    outcome.fault = sfp_fault(largest_magnitude(in, count));
  if (!hn::AllFalse(kBytes, seen.least == hn::Zero(kBytes))) outcome.underflows = count_below(in, count, kSmallestKept);
  return outcome;
}

Outcome encode_sfp(const float* in, size_t count, std::byte* out) {
  constexpr size_t kRun = 4096;
  Outcome outcome;
  for (size_t first = 0; first < count && outcome.fault == Fault::kNone; first += kRun)
    outcome += encode_run(in + first, std::min(kRun, count - first), reinterpret_cast<uint8_t*>(out) + first);
  return outcome;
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
      widen(kBfloat16, in, count, out);
    }};

}  // namespace ferry
#endif
