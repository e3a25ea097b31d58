#include "kernels/pixels.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pixels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

template <class Visit>
HWY_INLINE void with_unsigned(size_t width, Visit visit) {
  switch (width) {
    case 1: return visit(uint8_t{});
    case 2: return visit(uint16_t{});
    case 4: return visit(uint32_t{});
    case 8: return visit(uint64_t{});
    default: return;
  }
}

// The `move_` kernels copy from planes to interleaved pixels if `Join` is true, and otherwise the other way. The three
// vector kernels return how many pixels they moved, and `move_singly` moves the rest.
template <bool Join, size_t Samples, class T>
size_t move_few_samples(T* pixels, T* planes, ptrdiff_t stride, size_t count) {
  const hn::CappedTag<T, 32 / sizeof(T)> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    hn::Vec<decltype(d)> v[Samples];
    T* at = pixels + i * Samples;
    if constexpr (Join) {
      for (ptrdiff_t s = 0; s < ptrdiff_t{Samples}; ++s) v[s] = hn::LoadU(d, planes + s * stride + i);
      if constexpr (Samples == 2) hn::StoreInterleaved2(v[0], v[1], d, at);
      if constexpr (Samples == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, at);
      if constexpr (Samples == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, at);
    } else {
      if constexpr (Samples == 2) hn::LoadInterleaved2(d, at, v[0], v[1]);
      if constexpr (Samples == 3) hn::LoadInterleaved3(d, at, v[0], v[1], v[2]);
      if constexpr (Samples == 4) hn::LoadInterleaved4(d, at, v[0], v[1], v[2], v[3]);
      for (ptrdiff_t s = 0; s < ptrdiff_t{Samples}; ++s) hn::StoreU(v[s], d, planes + s * stride + i);
    }
  }
  return i;
}

// Moves pixels of 16 bytes or more by transposing squares of kSide pixels by kSide samples. If `samples` is not a
// multiple of kSide, the last square overlaps the one before it.
template <bool Join, class T>
size_t move_wide_pixels(T* pixels, T* planes, ptrdiff_t stride, size_t count, size_t samples) {
  constexpr size_t kSide = 16 / sizeof(T);
  const auto pixel_bytes = static_cast<ptrdiff_t>(samples * sizeof(T));
  const ptrdiff_t plane_bytes = stride * ptrdiff_t{sizeof(T)};
  size_t i = 0;
  for (; i + kSide <= count; i += kSide) {
    for (size_t next = 0; next < samples; next += kSide) {
      const size_t sample = std::min(next, samples - kSide);
      T* in_pixels = pixels + i * samples + sample;
      T* in_planes = planes + static_cast<ptrdiff_t>(sample) * stride + i;
      Join ? transpose_square<T>(in_planes, plane_bytes, in_pixels, pixel_bytes)
           : transpose_square<T>(in_pixels, pixel_bytes, in_planes, plane_bytes);
    }
  }
  return i;
}

// Moves pixels of under 16 bytes, also by transposing squares. Each pixel is accessed as 16 bytes, which reach into the
// following pixels. So the loop stops early, to stay inside the buffer.
template <bool Join, class T>
size_t move_narrow_pixels(T* pixels, T* planes, ptrdiff_t stride, size_t count, size_t samples) {
  constexpr size_t kSide = 16 / sizeof(T);
  const auto pixel_bytes = static_cast<ptrdiff_t>(samples * sizeof(T));
  T square[kSide][kSide] = {};
  size_t i = 0;
  for (; i + 2 * kSide <= count; i += kSide) {
    if (!Join) transpose_square<T>(pixels + i * samples, pixel_bytes, square, 16);
    for (size_t s = 0; s < samples; ++s) {
      T* plane = planes + static_cast<ptrdiff_t>(s) * stride + i;
      Join ? std::memcpy(square[s], plane, 16) : std::memcpy(plane, square[s], 16);
    }
    if (Join) transpose_square<T>(square, 16, pixels + i * samples, pixel_bytes);
  }
  return i;
}

template <bool Join, size_t Width>
void move_singly(std::byte* pixels, std::byte* planes, const Interleaving& shape, size_t first) {
  for (size_t s = 0; s < shape.samples; ++s) {
    std::byte* plane = planes + static_cast<ptrdiff_t>(s) * shape.plane_stride;
    for (size_t i = first; i < shape.pixels; ++i) {
      std::byte* sample = pixels + (i * shape.samples + s) * Width;
      Join ? std::memcpy(sample, plane + i * Width, Width) : std::memcpy(plane + i * Width, sample, Width);
    }
  }
}

template <bool Join>
void move_samples(std::byte* pixels, std::byte* planes, const Interleaving& shape) {
  if (shape.samples == 1) {
    Join ? std::memcpy(pixels, planes, shape.pixels * shape.width)
         : std::memcpy(planes, pixels, shape.pixels * shape.width);
    return;
  }
  if (shape.width == 16) return move_singly<Join, 16>(pixels, planes, shape, 0);
  with_unsigned(shape.width, [&]<class T>(T) HWY_ATTR {
    auto* together = reinterpret_cast<T*>(pixels);
    auto* apart = reinterpret_cast<T*>(planes);
    const ptrdiff_t stride = shape.plane_stride / ptrdiff_t{sizeof(T)};
    const size_t count = shape.pixels;
    const size_t samples = shape.samples;
    const size_t moved = samples == 2               ? move_few_samples<Join, 2>(together, apart, stride, count)
                         : samples == 3             ? move_few_samples<Join, 3>(together, apart, stride, count)
                         : samples == 4             ? move_few_samples<Join, 4>(together, apart, stride, count)
                         : samples * sizeof(T) < 16 ? move_narrow_pixels<Join>(together, apart, stride, count, samples)
                                                    : move_wide_pixels<Join>(together, apart, stride, count, samples);
    move_singly<Join, sizeof(T)>(pixels, planes, shape, moved);
  });
}

void split(const std::byte* pixels, const Interleaving& shape, std::byte* planes) {
  move_samples<false>(const_cast<std::byte*>(pixels), planes, shape);
}

void join(const std::byte* planes, const Interleaving& shape, std::byte* pixels) {
  move_samples<true>(pixels, const_cast<std::byte*>(planes), shape);
}

// Computes prefix sums within each 16-byte block by shifts of doubling size, and adds the earlier blocks' total.
template <class T>
void sum_rows(const T* in, size_t rows, size_t columns, T* out) {
  const hn::CappedTag<T, 32 / sizeof(T)> d;
  const hn::Repartition<uint8_t, decltype(d)> bytes;
  const auto last_lane = hn::Or(hn::Iota(bytes, 0), hn::Set(bytes, 16 - sizeof(T))) & hn::Set(bytes, 15);
  for (size_t row = 0; row < rows; ++row, in += columns, out += columns) {
    auto carry = hn::Zero(d);
    size_t i = 0;
    for (; i + hn::Lanes(d) <= columns; i += hn::Lanes(d)) {
      auto sums = hn::LoadU(d, in + i);
      if constexpr (sizeof(T) <= 1) sums = hn::Add(sums, hn::ShiftLeftBytes<1>(d, sums));
      if constexpr (sizeof(T) <= 2) sums = hn::Add(sums, hn::ShiftLeftBytes<2>(d, sums));
      if constexpr (sizeof(T) <= 4) sums = hn::Add(sums, hn::ShiftLeftBytes<4>(d, sums));
      sums = hn::Add(sums, hn::ShiftLeftBytes<8>(d, sums));
      auto total = hn::BitCast(d, hn::TableLookupBytes(hn::BitCast(bytes, sums), last_lane));
      if constexpr (hn::MaxLanes(d) * sizeof(T) == 32) {
        sums = hn::Add(sums, hn::ConcatLowerLower(d, total, hn::Zero(d)));
        total = hn::Add(total, hn::ConcatLowerUpper(d, total, total));
      }
      hn::StoreU(hn::Add(sums, carry), d, out + i);
      carry = hn::Add(carry, total);
    }
    for (T sum = hn::GetLane(carry); i < columns; ++i) out[i] = sum = static_cast<T>(sum + in[i]);
  }
}

void sum(const std::byte* in, size_t rows, size_t columns, size_t width, std::byte* out) {
  with_unsigned(width, [&]<class T>(T) HWY_ATTR {
    sum_rows(reinterpret_cast<const T*>(in), rows, columns, reinterpret_cast<T*>(out));
  });
}

template <class T>
void subtract_row(const T* in, size_t count, size_t distance, T* out) {
  const hn::ScalableTag<T> d;
  size_t i = std::min(count, distance);
  std::copy_n(in, i, out);
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    hn::StoreU(hn::Sub(hn::LoadU(d, in + i), hn::LoadU(d, in + i - distance)), d, out + i);
  }
  for (; i < count; ++i) out[i] = static_cast<T>(in[i] - in[i - distance]);
}

void subtract(const std::byte* in, size_t count, size_t distance, size_t width, std::byte* out) {
  with_unsigned(width, [&]<class T>(T) HWY_ATTR {
    subtract_row(reinterpret_cast<const T*>(in), count, distance, reinterpret_cast<T*>(out));
  });
}

// Non-temporal stores help only for whole cache lines, so memcpy copies the partial lines at both ends of `out`.
void stream(const std::byte* in, size_t size, std::byte* out) {
  constexpr size_t kLine = 64;
  const hn::CappedTag<uint8_t, kLine> d;
  size_t i = std::min<size_t>(size, padding_for(reinterpret_cast<uintptr_t>(out), kLine));
  if (i != 0) std::memcpy(out, in, i);
  for (const size_t end = i + (size - i) / kLine * kLine; i < end; i += hn::Lanes(d)) {
    hn::Stream(hn::LoadU(d, reinterpret_cast<const uint8_t*>(in + i)), d, reinterpret_cast<uint8_t*>(out + i));
  }
  if (i != size) std::memcpy(out + i, in + i, size - i);
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {
namespace {

HWY_EXPORT(split);
HWY_EXPORT(join);
HWY_EXPORT(sum);
HWY_EXPORT(subtract);
HWY_EXPORT(stream);

}  // namespace

void split_planes(const std::byte* pixels, const Interleaving& shape, std::byte* planes) {
  HWY_DYNAMIC_DISPATCH(split)(pixels, shape, planes);
}

void join_planes(const std::byte* planes, const Interleaving& shape, std::byte* pixels) {
  HWY_DYNAMIC_DISPATCH(join)(planes, shape, pixels);
}

void running_sums(const std::byte* in, size_t rows, size_t columns, size_t width, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(sum)(in, rows, columns, width, out);
}

void differences(const std::byte* in, size_t count, size_t distance, size_t width, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(subtract)(in, count, distance, width, out);
}

void streamed_copy(const std::byte* in, size_t size, std::byte* out) { HWY_DYNAMIC_DISPATCH(stream)(in, size, out); }

void finish_streamed_copies() { hwy::FlushStream(); }

}  // namespace ferry
#endif
