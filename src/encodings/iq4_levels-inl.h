// Rounding to the 16 levels of IQ4_NL and IQ4_XS.
#if defined(FERRY_ENCODINGS_IQ4_LEVELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_ENCODINGS_IQ4_LEVELS_INL_H
#undef FERRY_ENCODINGS_IQ4_LEVELS_INL_H
#else
#define FERRY_ENCODINGS_IQ4_LEVELS_INL_H
#endif

#include <hwy/highway.h>

#include "encodings/ggml_tables.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

// Returns kIq4Levels[code] in each lane.
HWY_INLINE Floats level_of(Ints code) {
  const hn::Repartition<int8_t, decltype(kInts)> bytes;
  const Ints in_top_byte =
      hn::TableLookupBytes(hn::BitCast(kInts, hn::LoadDup128(bytes, kIq4Levels)), hn::ShiftLeft<24>(code));
  return to_floats(hn::ShiftRight<24>(in_top_byte));
}

// Two neighbouring levels. Their border is their midpoint, and a value on the border rounds to the upper level.
struct Step {
  Floats below;
  Floats above;

  HWY_INLINE explicit Step(Ints code) : below(level_of(code)), above(level_of(code + ints(1))) {}
  HWY_INLINE Floats border() const { return (below + above) * splat(0.5F); }
};

// This is ggml's best_index_int8: it returns the code of the nearest level, or 15 for a NaN. Cuts at -97.5, -83.5, ...,
// 84.5 divide the number line into 15 parts, and part n contains the border between levels n and n + 1. So a value in
// part n has the code n or n + 1, and one comparison with that border decides.
HWY_INLINE Ints nearest_code(Floats value) {
  const Floats part = lesser(splat(14), value * splat(1.0F / 14) + splat(111.5F / 14 - 0.5F));
  const Ints guess = nearest_int(hn::Max(part, splat(0)));
  return guess + ints(1) + minus_one_if(value < Step(guess).border());
}

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
