#include "kernels/reorder.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reorder.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/transpose-inl.h"

#ifndef FERRY_KERNELS_REORDER_PLANE
#define FERRY_KERNELS_REORDER_PLANE
namespace ferry {
namespace {

// Strides are in bytes.
struct Axis {
  ptrdiff_t size = 1;
  ptrdiff_t in_stride = 0;
  ptrdiff_t out_stride = 0;
};

}  // namespace
}  // namespace ferry
#endif

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

template <ptrdiff_t Width>
HWY_INLINE void copy_elements(const std::byte* in, Axis rows, Axis columns, std::byte* out) {
  for (ptrdiff_t row = 0; row < rows.size; ++row) {
    for (ptrdiff_t column = 0; column < columns.size; ++column) {
      std::memcpy(out + row * rows.out_stride + column * Width, in + row * rows.in_stride + column * columns.in_stride,
                  Width);
    }
  }
}

// Copies a matrix in square tiles, whose rows are one cache line long in both the input and the output.
template <ptrdiff_t Width>
void copy_tiled(const std::byte* in, Axis rows, Axis columns, std::byte* out) {
  constexpr ptrdiff_t kTile = 64 / Width;
  for (ptrdiff_t row = 0; row < rows.size; row += kTile) {
    for (ptrdiff_t column = 0; column < columns.size; column += kTile) {
      const std::byte* from = in + row * rows.in_stride + column * columns.in_stride;
      std::byte* to = out + row * rows.out_stride + column * Width;
      const Axis tile_rows{std::min(kTile, rows.size - row), rows.in_stride, rows.out_stride};
      const Axis tile_columns{std::min(kTile, columns.size - column), columns.in_stride, Width};
      if constexpr (Width < 16) {
        if (rows.in_stride == Width && tile_rows.size == kTile && tile_columns.size == kTile) {
          for (ptrdiff_t i = 0; i < kTile; i += 16 / Width) {
            for (ptrdiff_t j = 0; j < kTile; j += 16 / Width) {
              transpose_square<hwy::UnsignedFromSize<Width>>(from + i * Width + j * columns.in_stride,
                                                             columns.in_stride, to + i * rows.out_stride + j * Width,
                                                             rows.out_stride);
            }
          }
          continue;
        }
      }
      copy_elements<Width>(from, tile_rows, tile_columns, to);
    }
  }
}

// `columns` is the output's innermost axis, so its output stride is the width of an element.
void copy_plane(const std::byte* in, Axis rows, Axis columns, std::byte* out) {
  if (columns.in_stride == columns.out_stride) {
    for (ptrdiff_t row = 0; row < rows.size; ++row) {
      std::memcpy(out + row * rows.out_stride, in + row * rows.in_stride,
                  static_cast<size_t>(columns.size * columns.out_stride));
    }
    return;
  }
  switch (columns.out_stride) {
    case 1: return copy_tiled<1>(in, rows, columns, out);
    case 2: return copy_tiled<2>(in, rows, columns, out);
    case 4: return copy_tiled<4>(in, rows, columns, out);
    case 8: return copy_tiled<8>(in, rows, columns, out);
    default: return copy_tiled<16>(in, rows, columns, out);
  }
}

void swap_numbers(std::byte* numbers, size_t count, size_t width) {
  const hn::ScalableTag<uint8_t> bytes;
  const auto reversal =
      hn::And(hn::Xor(hn::Iota(bytes, 0), hn::Set(bytes, static_cast<uint8_t>(width - 1))), hn::Set(bytes, 15));
  auto* data = reinterpret_cast<uint8_t*>(numbers);
  const size_t size = count * width;
  size_t i = 0;
  for (; i + hn::Lanes(bytes) <= size; i += hn::Lanes(bytes)) {
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(bytes, data + i), reversal), bytes, data + i);
  }
  for (; i < size; i += width) std::reverse(data + i, data + i + width);
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {
namespace {

HWY_EXPORT(copy_plane);
HWY_EXPORT(swap_numbers);

void copy_planes(const std::byte* in, std::span<const Axis> outer, Axis rows, Axis columns, std::byte* out) {
  if (outer.empty()) return HWY_DYNAMIC_DISPATCH(copy_plane)(in, rows, columns, out);
  const Axis axis = outer.back();
  for (ptrdiff_t i = 0; i < axis.size; ++i) {
    copy_planes(in + i * axis.in_stride, outer.first(outer.size() - 1), rows, columns, out + i * axis.out_stride);
  }
}

}  // namespace

void gather(const std::byte* in, std::span<const uint64_t> shape, std::span<const int64_t> strides, size_t width,
            std::byte* out) {
  // `axes` lists the innermost axis first, drops axes of size 1, and merges axes that are contiguous in the input.
  std::vector<Axis> axes;
  auto out_stride = static_cast<ptrdiff_t>(width);
  for (size_t i = shape.size(); i-- > 0;) {
    const auto size = static_cast<ptrdiff_t>(shape[i]);
    if (size == 0) return;
    if (size == 1) continue;
    if (!axes.empty() && axes.back().in_stride * axes.back().size == strides[i]) {
      axes.back().size *= size;
    } else {
      axes.push_back({size, strides[i], out_stride});
    }
    out_stride *= size;
  }
  if (axes.empty()) axes.push_back({1, out_stride, out_stride});
  if (axes.size() == 1) axes.emplace_back();

  // `copy_plane` gets two axes: the output's innermost axis, and whichever other axis has the smallest input stride.
  const auto fastest = std::min_element(axes.begin() + 1, axes.end(), [](const Axis& a, const Axis& b) {
    return std::abs(a.in_stride) < std::abs(b.in_stride);
  });
  std::rotate(axes.begin() + 1, fastest, fastest + 1);
  copy_planes(in, std::span(axes).subspan(2), axes[1], axes[0], out);
}

void swap_bytes(std::byte* numbers, size_t count, size_t width) {
  HWY_DYNAMIC_DISPATCH(swap_numbers)(numbers, count, width);
}

}  // namespace ferry
#endif
