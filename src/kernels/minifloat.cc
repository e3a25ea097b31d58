// Converts between f32 and narrower floats with integer operations, because Highway's own conversions differ between
// targets and versions. The one exception is x86's F16C, whose results the integer code reproduces, NaNs included.
//
// To narrow a normal number, `narrow_vector` subtracts the difference of the exponent biases from its bits, adds a
// rounding increment, and shifts the extra mantissa bits out. A carry out of the mantissa raises the exponent, as it
// should. A subnormal result is rounded by a float addition instead. Overflow, NaN and the sign are patched in last.
// Widening shifts and adds the bias back, and multiplies a subnormal code by the smallest subnormal.
#include "kernels/minifloat.h"

#include <algorithm>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/minifloat.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<int32_t> kInts;
constexpr size_t kLanes = hn::MaxLanes(kFloats);
using Ints = hn::Vec<decltype(kInts)>;

constexpr bool kHasF16c = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
constexpr int32_t kMagnitudeBits = 0x7FFFFFFF;
constexpr int32_t kInfinityBits = 0x7F800000;
constexpr int32_t kQuietBit = 0x00400000;

template <const Minifloat& F>
using Code = std::conditional_t<F.sign() == 0x80, uint8_t, uint16_t>;

template <const Minifloat& F>
constexpr bool kIsHalf = F.mantissa_bits == kHalf.mantissa_bits;
template <const Minifloat& F>
constexpr bool kIsBfloat16 = F.mantissa_bits == kBfloat16.mantissa_bits;

HWY_INLINE Ints splat(int64_t value) { return hn::Set(kInts, static_cast<int32_t>(value)); }

constexpr int32_t power_of_two_bits(int exponent) { return (127 + exponent) << 23; }

template <const Minifloat& F>
HWY_INLINE void widen_vector(const Code<F>* in, float* out) {
  constexpr int kShift = 23 - F.mantissa_bits;
  const auto codes = hn::LoadU(hn::Rebind<Code<F>, decltype(kInts)>(), in);
  const Ints code = hn::PromoteTo(kInts, codes);
  if constexpr (kIsBfloat16<F>) {
    hn::StoreU(hn::BitCast(kFloats, hn::ShiftLeft<16>(code)), kFloats, out);
  } else if constexpr (kIsHalf<F> && kHasF16c) {
    const hn::Rebind<hwy::float16_t, decltype(kFloats)> halves;
    hn::StoreU(hn::PromoteTo(kFloats, hn::BitCast(halves, codes)), kFloats, out);
  } else {
    const Ints magnitude = hn::And(code, splat(F.sign() - 1));
    const Ints shifted = hn::ShiftLeft<kShift>(magnitude);
    const auto unit = hn::BitCast(kFloats, splat(power_of_two_bits(1 - F.bias - F.mantissa_bits)));
    const Ints subnormal = hn::BitCast(kInts, hn::Mul(hn::ConvertTo(kFloats, magnitude), unit));
    Ints bits = hn::IfThenElse(hn::Lt(magnitude, splat(1 << F.mantissa_bits)), subnormal,
                               hn::Add(shifted, splat((127 - F.bias) << 23)));

    const Ints nan = splat(kInfinityBits | kQuietBit);
    if constexpr (F.specials == Specials::kIeee) {
      bits = hn::IfThenElse(hn::Eq(magnitude, splat(F.top_exponent())), splat(kInfinityBits), bits);
      bits = hn::IfThenElse(hn::Gt(magnitude, splat(F.top_exponent())), hn::Or(shifted, nan), bits);
    } else if constexpr (F.specials == Specials::kFn) {
      bits = hn::IfThenElse(hn::Gt(magnitude, splat(F.largest())), nan, bits);
    } else {
      bits = hn::IfThenElse(hn::Eq(code, splat(F.sign())), nan, bits);
    }
    const Ints sign = hn::ShiftLeft<31 - F.exponent_bits - F.mantissa_bits>(hn::Xor(code, magnitude));
    hn::StoreU(hn::BitCast(kFloats, hn::Or(bits, sign)), kFloats, out);
  }
}

// Adds just under half of the last kept bit, plus 1 if that bit is set, so that a right shift rounds to nearest even.
template <int Shift>
HWY_INLINE Ints add_rounding(Ints bits) {
  return hn::Add(hn::Add(bits, splat((1 << (Shift - 1)) - 1)), hn::And(hn::ShiftRight<Shift>(bits), splat(1)));
}

// Narrows one vector of any values, and returns how many overflowed.
template <const Minifloat& F>
HWY_INLINE size_t narrow_vector(const float* in, Code<F>* out) {
  constexpr int kShift = 23 - F.mantissa_bits;
  const Ints bits = hn::BitCast(kInts, hn::LoadU(kFloats, in));
  const Ints magnitude = hn::And(bits, splat(kMagnitudeBits));
  const Ints bounded = hn::Min(magnitude, splat(kInfinityBits));

  Ints code = hn::ShiftRight<kShift>(add_rounding<kShift>(hn::Sub(bounded, splat((127 - F.bias) << 23))));
  if constexpr (F.bias != 127) {
    // `anchor` is the power of two whose ULP is the format's smallest subnormal. Adding it makes the FPU round the
    // value to a subnormal code, which ends up in the low bits of the sum.
    const Ints anchor = splat(power_of_two_bits(1 - F.bias + kShift));
    const auto sum = hn::Add(hn::BitCast(kFloats, bounded), hn::BitCast(kFloats, anchor));
    code = hn::IfThenElse(hn::Lt(bounded, splat(power_of_two_bits(1 - F.bias))),
                          hn::Sub(hn::BitCast(kInts, sum), anchor), code);
  }

  constexpr bool kIeee = F.specials == Specials::kIeee;
  const auto is_nan = hn::Gt(magnitude, splat(kInfinityBits));
  const auto exempt = kIeee ? hn::Eq(bounded, splat(kInfinityBits)) : is_nan;
  const size_t overflows = hn::CountTrue(kInts, hn::AndNot(exempt, hn::Gt(code, splat(F.largest()))));
  code = hn::Min(code, splat(F.largest() + (kIeee ? 1 : 0)));

  Ints sign = hn::And(hn::ShiftRight<31>(bits), splat(F.sign()));
  Ints nan = splat(F.largest() + 1);
  if constexpr (kIeee) {
    const Ints payload = hn::ShiftRight<kShift>(hn::And(hn::Or(bits, splat(kQuietBit)), splat(0x7FFFFF)));
    nan = hn::Or(nan, payload);
  } else if constexpr (F.specials == Specials::kFnuz) {
    sign = hn::IfThenZeroElse(hn::Eq(code, splat(0)), sign);
  }
  const hn::Rebind<Code<F>, decltype(kInts)> codes;
  hn::StoreU(hn::DemoteTo(codes, hn::Or(hn::IfThenElse(is_nan, nan, code), sign)), codes, out);
  return overflows;
}

// The next two functions are fast paths. They return false, with `out` unspecified, if a value is NaN or may overflow.

// Splits the floats into their high and low 16 bits first, so that each later operation covers twice as many values.
HWY_INLINE bool narrow_ordinary_bf16(const float* in, size_t count, uint16_t* out) {
  const hn::ScalableTag<uint16_t> words;
  const hn::ScalableTag<int16_t> signed_words;
  const hn::ScalableTag<uint64_t> quads;
  const hn::ScalableTag<uint8_t> bytes;
  HWY_ALIGN constexpr uint8_t kLowThenHigh[16] = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
  const auto parting = hn::BitCast(quads, hn::LoadDup128(bytes, kLowThenHigh));
  auto peak = hn::Zero(signed_words);
#pragma GCC unroll 2
  for (size_t i = 0; i < count; i += 2 * kLanes) {
    const auto first = hn::TableLookupBytes(hn::BitCast(quads, hn::LoadU(kFloats, in + i)), parting);
    const auto second = hn::TableLookupBytes(hn::BitCast(quads, hn::LoadU(kFloats, in + i + kLanes)), parting);
    const auto low = hn::BitCast(words, hn::InterleaveLower(quads, first, second));
    const auto high = hn::BitCast(words, hn::InterleaveUpper(quads, first, second));
    peak = hn::Max(peak, hn::BitCast(signed_words, hn::And(high, hn::Set(words, 0x7FFF))));

    // The rounding increment is the carry out of low + 0x7FFF + the last bit of high, which AverageRound exposes.
    const auto addend = hn::Or(hn::And(high, hn::Set(words, 1)), hn::Set(words, 0x7FFE));
    auto rounded = hn::BitCast(quads, hn::Add(high, hn::ShiftRight<15>(hn::AverageRound(low, addend))));
    if constexpr (kLanes > 4) {
      // Interleaving works within each 128 bits, so the two vectors' results alternate and must be put in order.
      HWY_ALIGN constexpr uint64_t kOrder[2][8] = {{0, 2, 1, 3}, {0, 2, 4, 6, 1, 3, 5, 7}};
      rounded = hn::TableLookupLanes(rounded, hn::SetTableIndices(quads, kOrder[kLanes / 16]));
    }
    hn::StoreU(hn::BitCast(words, rounded), words, out + i);
  }
  return hn::AllTrue(signed_words, hn::Lt(peak, hn::Set(signed_words, kBfloat16.largest())));
}

HWY_INLINE bool narrow_ordinary_half(const float* in, size_t count, uint16_t* out) {
  const hn::Rebind<hwy::float16_t, decltype(kFloats)> halves;
  const hn::Rebind<uint16_t, decltype(kFloats)> words;
  Ints peak = hn::Zero(kInts);
  for (size_t i = 0; i < count; i += kLanes) {
    const auto values = hn::LoadU(kFloats, in + i);
    peak = hn::Max(peak, hn::BitCast(kInts, hn::Abs(values)));
    hn::StoreU(hn::BitCast(words, hn::DemoteTo(halves, values)), words, out + i);
  }
  return hn::AllFalse(kInts, hn::Gt(peak, hn::BitCast(kInts, hn::Set(kFloats, 65504))));
}

template <const Minifloat& F>
void widen_all(const std::byte* bytes, size_t count, float* out) {
  const auto* in = reinterpret_cast<const Code<F>*>(bytes);
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) widen_vector<F>(in + i, out + i);
  if (i == count) return;

  Code<F> codes[kLanes] = {};
  float values[kLanes];
  std::copy(in + i, in + count, codes);
  widen_vector<F>(codes, values);
  std::copy_n(values, count - i, out + i);
}

template <const Minifloat& F>
uint64_t narrow_all(const float* in, size_t count, std::byte* bytes) {
  constexpr size_t kRun = 512;
  auto* out = reinterpret_cast<Code<F>*>(bytes);
  uint64_t overflows = 0;
  size_t i = 0;
  for (; i + kRun <= count; i += kRun) {
    if constexpr (kIsBfloat16<F>) {
      if (narrow_ordinary_bf16(in + i, kRun, out + i)) continue;
    } else if constexpr (kIsHalf<F>) {
      if (kHasF16c && narrow_ordinary_half(in + i, kRun, out + i)) continue;
    }
    for (size_t j = i; j < i + kRun; j += kLanes) overflows += narrow_vector<F>(in + j, out + j);
  }
  for (; i < count; i += kLanes) {
    const size_t rest = std::min(kLanes, count - i);
    float values[kLanes] = {};
    Code<F> codes[kLanes];
    std::copy_n(in + i, rest, values);
    overflows += narrow_vector<F>(values, codes);
    std::copy_n(codes, rest, out + i);
  }
  return overflows;
}

// Picks the template instance for a run-time `format`, since Highway's dispatch does not work on function templates.
template <const Minifloat&... F>
struct OneOf {
  static void widen(const Minifloat* format, const std::byte* in, size_t count, float* out) {
    ((format == &F ? widen_all<F>(in, count, out) : void()), ...);
  }
  static uint64_t narrow(const Minifloat* format, const float* in, size_t count, std::byte* out) {
    return ((format == &F ? narrow_all<F>(in, count, out) : 0) + ...);
  }
};
using AnyFormat = OneOf<kHalf, kBfloat16, kE5M2, kE4M3, kE5M2Fnuz, kE4M3Fnuz>;

void widen_any(const Minifloat* format, const std::byte* in, size_t count, float* out) {
  AnyFormat::widen(format, in, count, out);
}

uint64_t narrow_any(const Minifloat* format, const float* in, size_t count, std::byte* out) {
  return AnyFormat::narrow(format, in, count, out);
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

HWY_EXPORT(widen_any);
HWY_EXPORT(narrow_any);

void widen(const Minifloat& format, const std::byte* in, size_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(widen_any)(&format, in, count, out);
}

uint64_t narrow(const Minifloat& format, const float* in, size_t count, std::byte* out) {
  return HWY_DYNAMIC_DISPATCH(narrow_any)(&format, in, count, out);
}

}  // namespace ferry
#endif
