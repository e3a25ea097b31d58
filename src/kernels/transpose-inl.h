// Transposes a small square matrix in registers.
#if defined(FERRY_KERNELS_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_KERNELS_TRANSPOSE_INL_H
#undef FERRY_KERNELS_TRANSPOSE_INL_H
#else
#define FERRY_KERNELS_TRANSPOSE_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The square's side is 16 / sizeof(T) elements. Strides are in bytes, and neither buffer needs any alignment.
template <class T>
HWY_INLINE void transpose_square(const void* in, ptrdiff_t in_stride, void* out, ptrdiff_t out_stride) {
  constexpr ptrdiff_t kSide = 16 / sizeof(T);
  const hn::Full128<T> elements;
  const hn::Full128<uint8_t> bytes;
  hn::Vec<decltype(elements)> rows[2][kSide];
#pragma GCC unroll 16
  for (ptrdiff_t i = 0; i < kSide; ++i) {
    rows[0][i] = hn::BitCast(elements, hn::LoadU(bytes, static_cast<const uint8_t*>(in) + i * in_stride));
  }
  // A perfect shuffle of the rows, done log2(side) times, is a transposition.
  int now = 0;
#pragma GCC unroll 4
  for (ptrdiff_t step = 1; step < kSide; step *= 2, now ^= 1) {
#pragma GCC unroll 8
    for (ptrdiff_t i = 0; i < kSide / 2; ++i) {
      rows[now ^ 1][2 * i] = hn::InterleaveLower(elements, rows[now][i], rows[now][i + kSide / 2]);
      rows[now ^ 1][2 * i + 1] = hn::InterleaveUpper(elements, rows[now][i], rows[now][i + kSide / 2]);
    }
  }
#pragma GCC unroll 16
  for (ptrdiff_t i = 0; i < kSide; ++i) {
    hn::StoreU(hn::BitCast(bytes, rows[now][i]), bytes, static_cast<uint8_t*>(out) + i * out_stride);
  }
}

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
