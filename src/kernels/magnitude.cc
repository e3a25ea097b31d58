#include "kernels/magnitude.h"

#include <algorithm>
#include <bit>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/magnitude.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

float largest_of_run(const float* values, size_t count) {
  Ints even = ints(0);
  Ints odd = ints(0);
  size_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = hn::Max(even, bits_of(hn::Abs(hn::LoadU(kFloats, values + i))));
    odd = hn::Max(odd, bits_of(hn::Abs(hn::LoadU(kFloats, values + i + kLanes))));
  }
  int32_t largest = hn::GetLane(hn::MaxOfLanes(kInts, hn::Max(even, odd)));
  for (; i < count; ++i) largest = std::max(largest, std::bit_cast<int32_t>(std::abs(values[i])));
  return std::bit_cast<float>(largest);
}

void raise_run_peaks(const float* values, size_t count, size_t group, float* peaks) {
  for (size_t first = 0; first < count; first += group, ++peaks) {
    const float peak = largest_of_run(values + first, std::min(group, count - first));
    *peaks = std::bit_cast<float>(std::max(std::bit_cast<int32_t>(peak), std::bit_cast<int32_t>(*peaks)));
  }
}

size_t count_run_below(const float* values, size_t count, float bound) {
  size_t found = 0;
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Floats magnitudes = hn::Abs(hn::LoadU(kFloats, values + i));
    found += hn::CountTrue(kFloats, hn::And(magnitudes > splat(0), magnitudes < splat(bound)));
  }
  for (; i < count; ++i) found += values[i] != 0 && std::abs(values[i]) < bound ? 1U : 0U;
  return found;
}

void multiply_run(float* values, size_t count, float factor) {
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    hn::StoreU(hn::LoadU(kFloats, values + i) * splat(factor), kFloats, values + i);
  for (; i < count; ++i) values[i] *= factor;
}

void multiply_run_within(float* values, size_t count, float factor, float limit) {
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Floats product = hn::LoadU(kFloats, values + i) * splat(factor);
    hn::StoreU(hn::Min(hn::Max(product, splat(-limit)), splat(limit)), kFloats, values + i);
  }
  for (; i < count; ++i) values[i] = std::clamp(values[i] * factor, -limit, limit);
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {
namespace {

HWY_EXPORT(largest_of_run);
HWY_EXPORT(raise_run_peaks);
HWY_EXPORT(count_run_below);
HWY_EXPORT(multiply_run);
HWY_EXPORT(multiply_run_within);

}  // namespace

float largest_magnitude(const float* values, size_t count) {
  return HWY_DYNAMIC_DISPATCH(largest_of_run)(values, count);
}

void raise_peaks(const float* values, size_t count, size_t group, float* peaks) {
  HWY_DYNAMIC_DISPATCH(raise_run_peaks)(values, count, group, peaks);
}

size_t count_below(const float* values, size_t count, float bound) {
  return HWY_DYNAMIC_DISPATCH(count_run_below)(values, count, bound);
}

void multiply(float* values, size_t count, float factor) { HWY_DYNAMIC_DISPATCH(multiply_run)(values, count, factor); }

void multiply_within(float* values, size_t count, float factor, float limit) {
  HWY_DYNAMIC_DISPATCH(multiply_run_within)(values, count, factor, limit);
}

}  // namespace ferry
#endif
