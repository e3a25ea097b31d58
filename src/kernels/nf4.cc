#include "kernels/nf4.h"

#include <algorithm>

#include "kernels/magnitude.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/nf4.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

// Like bitsandbytes, the encoder divides by at least this scale, so that a block of zeros causes no division by zero.
constexpr float kLeastScale = 1e-38F;

HWY_INLINE Floats bound_above(size_t code) { return splat((kNf4Values[code] + kNf4Values[code + 1]) / 2); }

// Returns each value's nearest code, which is the number of midpoints between neighbouring kNf4Values that lie below
// the value. The first comparison picks the lower or upper half of the table, so that only seven more are needed.
HWY_INLINE Ints nearest_code(Floats value) {
  const Mask upper = value > bound_above(7);
  Ints code = hn::And(minus_one_if(upper), ints(8));
#pragma GCC unroll 7
  for (size_t i = 0; i < 7; ++i) code = code - minus_one_if(value > choose(upper, bound_above(8 + i), bound_above(i)));
  return code;
}

HWY_INLINE void encode_block(const float* values, float factor, uint8_t* out) {
  for (size_t i = 0; i < kNf4Block; i += 2 * kLanes) {
    const Ints first = nearest_code(hn::LoadU(kFloats, values + i) * splat(factor));
    const Ints second = nearest_code(hn::LoadU(kFloats, values + i + kLanes) * splat(factor));
    const Ints both =
        hn::Or(hn::ShiftLeft<4>(hn::ConcatEven(kInts, second, first)), hn::ConcatOdd(kInts, second, first));
    const hn::Rebind<uint8_t, decltype(kInts)> bytes;
    hn::StoreU(hn::DemoteTo(bytes, both), bytes, out + i / 2);
  }
}

void encode_blocks(const float* values, size_t count, uint8_t* codes, float* scales) {
  const size_t blocks = count / kNf4Block;
  for (size_t block = 0; block < blocks; ++block) {
    Ints peak = ints(0);
    for (size_t i = 0; i < kNf4Block; i += kLanes)
      peak = hn::Max(peak, bits_of(hn::Abs(hn::LoadU(kFloats, values + block * kNf4Block + i))));
    scales[block] = hn::GetLane(from_bits(hn::MaxOfLanes(kInts, peak)));
  }
  for (size_t block = 0; block < blocks; ++block)
    encode_block(values + block * kNf4Block, 1 / std::max(scales[block], kLeastScale), codes + block * kNf4Block / 2);

  // For a short block, bitsandbytes divides by the scale instead of multiplying by its inverse, and stores the divisor.
  const size_t rest = count % kNf4Block;
  if (rest == 0) return;
  values += count - rest;
  scales[blocks] = std::max(ferry::largest_magnitude(values, rest), kLeastScale);
  float padded[kNf4Block] = {};
  for (size_t i = 0; i < rest; ++i) padded[i] = values[i] / scales[blocks];
  uint8_t last[kNf4Block / 2];
  encode_block(padded, 1, last);
  std::copy_n(last, (rest + 1) / 2, codes + blocks * kNf4Block / 2);
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

HWY_EXPORT(encode_blocks);

void encode_nf4(const float* values, size_t count, std::byte* codes, float* scales) {
  HWY_DYNAMIC_DISPATCH(encode_blocks)(values, count, reinterpret_cast<uint8_t*>(codes), scales);
}

}  // namespace ferry
#endif
