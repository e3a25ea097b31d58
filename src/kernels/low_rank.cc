#include "kernels/low_rank.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/low_rank.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

// A tile of kTileRows x kTileVectors accumulators fits in 16 vector registers together with its operands.
constexpr size_t kTileRows = 4;
constexpr size_t kTileVectors = 2;

template <size_t Rows>
HWY_INLINE void add_tile(const LowRank& product, size_t row, size_t column, float* values) {
  Floats sums[Rows][kTileVectors];
  for (size_t i = 0; i < Rows * kTileVectors; ++i) sums[i / kTileVectors][i % kTileVectors] = splat(0);
  for (size_t k = 0; k < product.rank; ++k) {
    const float* right = product.right + k * product.right_stride + column;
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
        sum += product.left[row * product.rank + k] * product.right[k * product.right_stride + column];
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

HWY_EXPORT(add_product);

}  // namespace

void add_low_rank(const LowRank& product, float* values) { HWY_DYNAMIC_DISPATCH(add_product)(product, values); }

}  // namespace ferry
#endif
