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

Differences sum_run(const float* a, const float* b, size_t count, double absolute, double relative) {
  constexpr hn::CappedTag<double, kDifferenceLanes> kDoubles;
  constexpr hn::Rebind<float, decltype(kDoubles)> kFloats;
  Differences total;
  // A target with fewer than kDifferenceLanes lanes makes several passes, each over some of the partial sums.
  for (size_t lane = 0; lane < kDifferenceLanes; lane += hn::Lanes(kDoubles)) {
    auto errors = hn::Zero(kDoubles);
    auto squared_a = errors;
    auto squared_b = errors;
    auto products = errors;
    auto largest = errors;
    for (size_t i = lane; i < count; i += kDifferenceLanes) {
      const auto x = hn::PromoteTo(kDoubles, hn::LoadU(kFloats, a + i));
      const auto y = hn::PromoteTo(kDoubles, hn::LoadU(kFloats, b + i));
      const auto error = hn::Abs(x - y);
      errors = errors + error * error;
      squared_a = squared_a + x * x;
      squared_b = squared_b + y * y;
      products = products + x * y;
      largest = hn::Max(largest, error);
      total.beyond +=
          hn::CountTrue(kDoubles, error > hn::Set(kDoubles, absolute) + hn::Set(kDoubles, relative) * hn::Abs(y));
    }
    double sums[5][kDifferenceLanes];
    hn::StoreU(errors, kDoubles, sums[0]);
    hn::StoreU(squared_a, kDoubles, sums[1]);
    hn::StoreU(squared_b, kDoubles, sums[2]);
    hn::StoreU(products, kDoubles, sums[3]);
    hn::StoreU(largest, kDoubles, sums[4]);
    for (size_t i = 0; i < hn::Lanes(kDoubles); ++i) {
      total.squared_errors += sums[0][i];
      total.squared_a += sums[1][i];
      total.squared_b += sums[2][i];
      total.products += sums[3][i];
      total.largest_error = std::max(total.largest_error, sums[4][i]);
    }
  }
  return total;
}

// A tile of sums of this size fits in 16 registers together with its operands.
constexpr size_t kTileRows = 4;
constexpr size_t kTileVectors = 2;

template <size_t Rows>
HWY_INLINE void add_tile(const LowRank& product, size_t row, size_t column, float* values) {
  Floats sums[Rows][kTileVectors];
  for (size_t i = 0; i < Rows * kTileVectors; ++i) sums[i / kTileVectors][i % kTileVectors] = splat(0);
  for (size_t k = 0; k < product.rank; ++k) {
    const float* right = product.right + k * product.columns + column;
    HWY_UNROLL(4)
    for (size_t r = 0; r < Rows; ++r) {
      const Floats left = splat(product.left[(row + r) * product.rank + k]);
      for (size_t v = 0; v < kTileVectors; ++v) sums[r][v] += left * hn::LoadU(kFloats, right + v * kLanes);
    }
  }
  HWY_UNROLL(4)
  for (size_t r = 0; r < Rows; ++r) {
    for (size_t v = 0; v < kTileVectors; ++v) {
      float* place = values + (row + r) * product.columns + column + v * kLanes;
      hn::StoreU(hn::LoadU(kFloats, place) + sums[r][v] * splat(product.scale), kFloats, place);
    }
  }
}

// Columns are outermost, so that a strip of `right` stays in the cache for all of the rows.
void add_product(const LowRank& product, float* values) {
  size_t column = 0;
  for (; column + kTileVectors * kLanes <= product.columns; column += kTileVectors * kLanes) {
    size_t row = 0;
    for (; row + kTileRows <= product.rows; row += kTileRows) add_tile<kTileRows>(product, row, column, values);
    for (; row < product.rows; ++row) add_tile<1>(product, row, column, values);
  }
  for (; column < product.columns; ++column) {
    for (size_t row = 0; row < product.rows; ++row) {
      float sum = 0;
      for (size_t k = 0; k < product.rank; ++k)
        sum += product.left[row * product.rank + k] * product.right[k * product.columns + column];
      values[row * product.columns + column] += sum * product.scale;
    }
  }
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
HWY_EXPORT(add_product);
HWY_EXPORT(sum_run);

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

Differences sum_differences(const float* a, const float* b, size_t count, double absolute, double relative) {
  return HWY_DYNAMIC_DISPATCH(sum_run)(a, b, count, absolute, relative);
}

void add_low_rank(const LowRank& product, float* values) { HWY_DYNAMIC_DISPATCH(add_product)(product, values); }

}  // namespace ferry
#endif
