// Helpers that run scalar code on many blocks at once, with one block in each SIMD lane.
//
// ggml's encoders are scalar because the order of their sums decides the result. Here each lane does the same
// operations in the same order on a block of its own, and branches become masks, so the results are the same to the
// bit. That rules out fused multiply-adds and any reassociation. Read `Floats values[32]` as ggml's `float x[32]`: lane
// k of `values[i]` is value i of block k. `choose(mask, a, b)` is `mask ? a : b` in each lane.
#if defined(FERRY_KERNELS_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_KERNELS_LANES_INL_H
#undef FERRY_KERNELS_LANES_INL_H
#else
#define FERRY_KERNELS_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<float, 16> kFloats;
constexpr hn::RebindToSigned<decltype(kFloats)> kInts;
constexpr size_t kLanes = hn::MaxLanes(kFloats);
using Floats = hn::Vec<decltype(kFloats)>;
using Ints = hn::Vec<decltype(kInts)>;
using Mask = hn::Mask<decltype(kFloats)>;

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Ints ints(int value) { return hn::Set(kInts, value); }
HWY_INLINE Ints bits_of(Floats value) { return hn::BitCast(kInts, value); }
HWY_INLINE Floats from_bits(Ints bits) { return hn::BitCast(kFloats, bits); }
HWY_INLINE Floats to_floats(Ints value) { return hn::ConvertTo(kFloats, value); }

// Rounds toward zero. The magnitude must be below 2^31. This avoids hn::ConvertTo, which on x86 spends four more
// instructions to handle larger magnitudes.
HWY_INLINE Ints truncated(Floats value) {
#if HWY_TARGET == HWY_EMU128
  return hn::ConvertTo(kInts, value);
#else
  using Raw = int32_t __attribute__((vector_size(sizeof(Floats))));
  return Ints{reinterpret_cast<decltype(Ints::raw)>(__builtin_convertvector(value.raw, Raw))};
#endif
}

HWY_INLINE Floats choose(Mask mask, Floats yes, Floats no) { return hn::IfThenElse(mask, yes, no); }
HWY_INLINE Ints choose(Mask mask, Ints yes, Ints no) { return hn::IfThenElse(hn::RebindMask(kInts, mask), yes, no); }
// Returns -1 where the mask is set, and 0 elsewhere.
HWY_INLINE Ints minus_one_if(Mask mask) { return bits_of(hn::VecFromMask(kFloats, mask)); }

// Unlike hn::Min and hn::Max, these return `so_far` if either argument is NaN or the two are equal. The rule for equal
// values matters because it picks between +0 and -0.
HWY_INLINE Floats lesser(Floats so_far, Floats next) { return choose(next < so_far, next, so_far); }
HWY_INLINE Floats greater(Floats so_far, Floats next) { return choose(next > so_far, next, so_far); }

// Returns 1 / value, or 0 if the value is 0.
HWY_INLINE Floats inverse_of(Floats value) { return hn::IfThenZeroElse(value == splat(0), splat(1) / value); }

// This is ggml's nearest_int. It rounds to nearest even below 2^22; above that it wraps, exactly as ggml's does.
HWY_INLINE Ints nearest_int(Floats value) {
  return hn::And(bits_of(value + splat(0x1.8p23F)), ints(0x7FFFFF)) - ints(0x400000);
}

HWY_INLINE Ints nearest_int(Floats value, int lowest, int highest) {
  return hn::Min(hn::Max(nearest_int(value), ints(lowest)), ints(highest));
}

// Returns the largest magnitude (ggml's amax). Bits are compared, so a NaN counts as larger than infinity.
HWY_INLINE Floats largest_magnitude(const Floats* values, size_t count) {
  Ints even = ints(0);
  Ints odd = ints(0);
  for (size_t i = 0; i < count; i += 2) {
    even = hn::Max(even, bits_of(hn::Abs(values[i])));
    odd = hn::Max(odd, bits_of(hn::Abs(values[i + 1])));
  }
  return from_bits(hn::Max(even, odd));
}

// Returns the peak (ggml's max): the first value of the largest magnitude, with its sign, or +0 if all are zeros.
HWY_INLINE Floats peak_of(const Floats* values, size_t count) {
  Floats peak = splat(0);
  Ints magnitude = ints(0);
#pragma GCC unroll 4
  for (size_t i = 0; i < count; ++i) {
    const Ints own = bits_of(hn::Abs(values[i]));
    peak = choose(hn::RebindMask(kFloats, own > magnitude), values[i], peak);
    magnitude = hn::Max(magnitude, own);
  }
  return peak;
}

HWY_INLINE Floats sum_of(const Floats* values, size_t count) {
  Floats sum = splat(0);
  for (size_t i = 0; i < count; ++i) sum = sum + values[i];
  return sum;
}

HWY_INLINE Floats sum_of_squares(const Floats* values, size_t count) {
  Floats sum = splat(0);
  for (size_t i = 0; i < count; ++i) sum = sum + values[i] * values[i];
  return sum;
}

// Holds `Count` vectors in memory, where single lanes can be reached too.
template <class T, size_t Count>
struct LaneArray {
  HWY_ALIGN T items[Count * kLanes];

  HWY_INLINE auto load(size_t i) const { return hn::Load(kTag, items + i * kLanes); }
  template <class Vector>
  HWY_INLINE void store(size_t i, Vector vector) {
    hn::Store(vector, kTag, items + i * kLanes);
  }
  HWY_INLINE T& operator()(size_t i, size_t lane) { return items[i * kLanes + lane]; }
  HWY_INLINE const T& operator()(size_t i, size_t lane) const { return items[i * kLanes + lane]; }

 private:
  static constexpr hn::Rebind<T, decltype(kFloats)> kTag{};
};

// Values rounded to f16: their bit patterns, and the same values as f32.
struct Halves {
  Ints bits;
  Floats value;
};

inline constexpr float kHalfOverflow = 65520;

// Rounds to f16, to nearest even. The magnitude must be below kHalfOverflow.
HWY_INLINE Halves round_to_half(Floats value) {
  constexpr int kRebias = (127 - 15) << 23;
  const Floats magnitude = hn::Abs(value);
  const Ints bits = bits_of(magnitude);
  const Ints normal = hn::ShiftRight<13>(bits + ints(0xFFF - kRebias) + hn::And(hn::ShiftRight<13>(bits), ints(1)));
  const Floats aligned = magnitude + splat(0.5F);  // The sum's ULP is f16's smallest subnormal, so this rounds.
  const Mask subnormal = magnitude < splat(0x1p-14F);
  return {hn::Or(choose(subnormal, bits_of(aligned) - bits_of(splat(0.5F)), normal),
                 hn::And(hn::ShiftRight<16>(bits_of(value)), ints(0x8000))),
          hn::CopySignToAbs(
              choose(subnormal, aligned - splat(0.5F), from_bits(hn::ShiftLeft<13>(normal) + ints(kRebias))), value)};
}

// The functions below load and store quads. A quad is four consecutive 32-bit words for each lane, and is held in four
// vectors: lane k of vector i is word i of lane k. In memory, each lane's four words start `stride` bytes after the
// previous lane's, and need no alignment.

// Transposes the 4 x 4 matrix that the four vectors hold in each 128-bit part.
HWY_INLINE void transpose_quads(Floats* quad) {
  const hn::Repartition<uint64_t, decltype(kFloats)> pairs;
  const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(kFloats, quad[0], quad[1]));
  const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(kFloats, quad[2], quad[3]));
  const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(kFloats, quad[0], quad[1]));
  const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(kFloats, quad[2], quad[3]));
  quad[0] = hn::BitCast(kFloats, hn::InterleaveLower(pairs, low01, low23));
  quad[1] = hn::BitCast(kFloats, hn::InterleaveUpper(pairs, low01, low23));
  quad[2] = hn::BitCast(kFloats, hn::InterleaveLower(pairs, high01, high23));
  quad[3] = hn::BitCast(kFloats, hn::InterleaveUpper(pairs, high01, high23));
}

// Loads a vector whose 128-bit part p comes from `first + 4 * p * stride`. `store_parts` does the reverse.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_parts(Tag tag, const uint8_t* first, size_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::BitCast(tag, hn::LoadU(hn::Repartition<uint8_t, Tag>(), first));
  } else {
    constexpr hn::Half<Tag> kHalfTag;
    return hn::Combine(tag, load_parts(kHalfTag, first + hn::MaxLanes(kHalfTag) * stride, stride),
                       load_parts(kHalfTag, first, stride));
  }
}

template <class Tag>
HWY_INLINE void store_parts(Tag /*tag*/, hn::Vec<Tag> parts, uint8_t* first, size_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    const hn::Repartition<uint8_t, Tag> bytes;
    hn::StoreU(hn::BitCast(bytes, parts), bytes, first);
  } else {
    constexpr hn::Half<Tag> kHalfTag;
    store_parts(kHalfTag, hn::LowerHalf(kHalfTag, parts), first, stride);
    store_parts(kHalfTag, hn::UpperHalf(kHalfTag, parts), first + hn::MaxLanes(kHalfTag) * stride, stride);
  }
}

HWY_INLINE void load_quad(const void* first, size_t stride, Floats (&quad)[4]) {
  for (size_t i = 0; i < 4; ++i) quad[i] = load_parts(kFloats, static_cast<const uint8_t*>(first) + i * stride, stride);
  transpose_quads(quad);
}

HWY_INLINE void store_quad(Floats (&quad)[4], void* first, size_t stride) {
  transpose_quads(quad);
  for (size_t i = 0; i < 4; ++i) store_parts(kFloats, quad[i], static_cast<uint8_t*>(first) + i * stride, stride);
}

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
