// Compares the raster kernels with plain loops.
#include "kernels/pixels.h"

#include <cmath>
#include <cstring>

#include "kernels/to_float.h"
#include "support.h"

namespace ferry::test {
namespace {

class Pixels : public OnEveryTarget {};
INSTANTIATE_ON_EVERY_TARGET(Pixels);

constexpr size_t kPixelCounts[] = {0, 1, 15, 16, 33, 64, 131};

uint64_t sample_at(const Bytes& bytes, size_t index, size_t width) {
  uint64_t value = 0;
  std::memcpy(&value, &bytes[index * width], width);
  return value;
}

TEST_P(Pixels, SplitAndJoinMoveEverySample) {
  for (const size_t width : {1U, 2U, 4U, 8U, 16U}) {
    for (const size_t samples : {1U, 2U, 3U, 4U, 5U, 8U, 13U, 16U, 37U}) {
      for (const size_t count : std::span(kPixelCounts).subspan(1)) {
        const Bytes pixels = random_bytes(count * samples * width, count);
        Bytes expected(pixels.size());  // The planes are in reverse order.
        for (size_t i = 0; i < count * samples; ++i)
          std::memcpy(&expected[((samples - 1 - i % samples) * count + i / samples) * width], &pixels[i * width],
                      width);

        const Interleaving shape{count, samples, width, -static_cast<ptrdiff_t>(count * width)};
        const size_t first_plane = (samples - 1) * count * width;
        Bytes actual(pixels.size());
        split_planes(pixels.data(), shape, &actual[first_plane]);
        ASSERT_TRUE(actual == expected) << width << ' ' << samples << ' ' << count;
        join_planes(&expected[first_plane], shape, actual.data());
        ASSERT_TRUE(actual == pixels) << width << ' ' << samples << ' ' << count;
      }
    }
  }
}

TEST_P(Pixels, SumsRestartOnEachRowAndDifferencesReachBack) {
  for (const size_t width : {1U, 2U, 4U, 8U}) {
    const uint64_t mask = ~uint64_t{0} >> (64 - 8 * width);
    for (const size_t columns : kPixelCounts) {
      const Bytes in = random_bytes(3 * columns * width, columns);
      Bytes sums(in.size());
      Bytes steps(in.size());
      running_sums(in.data(), 3, columns, width, sums.data());
      differences(in.data(), 3 * columns, 5, width, steps.data());
      uint64_t sum = 0;
      for (size_t i = 0; i < 3 * columns; ++i) {
        sum = (i % columns == 0 ? 0 : sum) + sample_at(in, i, width);
        ASSERT_EQ(sample_at(sums, i, width), sum & mask) << width << ' ' << columns << ' ' << i;
        ASSERT_EQ(sample_at(steps, i, width),
                  (sample_at(in, i, width) - (i < 5 ? 0 : sample_at(in, i - 5, width))) & mask);
      }
    }
  }
}

TEST_P(Pixels, StreamedCopiesTakeAnyAlignment) {
  const Bytes in = random_bytes(400, 1);
  for (size_t start = 0; start < 70; ++start) {
    for (const size_t size : kPixelCounts) {
      Bytes expected(in.size());
      Bytes actual(in.size());
      std::copy_n(&in[3], 2 * size, &expected[start]);
      streamed_copy(&in[3], 2 * size, &actual[start]);
      finish_streamed_copies();
      ASSERT_TRUE(actual == expected) << start << ' ' << size;
    }
  }
}

template <class From, class To>
void expect_floats(double scale, double offset) {
  constexpr size_t kCount = 203;
  const Bytes random = random_bytes(kCount * sizeof(From), 1);
  std::vector<From> in(kCount);
  std::memcpy(in.data(), random.data(), random.size());
  const From nodata[] = {7, 9};
  for (size_t i = 0; i < kCount; i += 5) in[i] = static_cast<From>(6 + i / 5 % 5);

  for (const bool has_nodata : {false, true}) {
    const auto* range = reinterpret_cast<const std::byte*>(nodata);
    std::vector<To> out(kCount);
    to_float({dtype_of<From>(), dtype_of<To>(), has_nodata ? range : nullptr, range + sizeof(From), scale, offset},
             reinterpret_cast<const std::byte*>(in.data()), kCount, reinterpret_cast<std::byte*>(out.data()));
    for (size_t i = 0; i < kCount; ++i) {
      const To value =
          scale == 1 ? static_cast<To>(in[i]) : static_cast<To>(static_cast<double>(in[i]) * scale + offset);
      const bool missing = std::isnan(value) || (has_nodata && in[i] >= 7 && in[i] <= 9);
      ASSERT_TRUE(missing ? std::isnan(out[i]) : out[i] == value) << dtype_name(dtype_of<From>()) << ' ' << i;
    }
  }
}

template <class... From>
void expect_floats_from() {
  for (const auto& [scale, offset] : {std::pair(1.0, 0.0), std::pair(0.0001, -0.1)}) {
    (expect_floats<From, float>(scale, offset), ...);
    (expect_floats<From, double>(scale, offset), ...);
  }
}

TEST_P(Pixels, BecomeFloats) {
  expect_floats_from<uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, uint64_t, int64_t, float, double>();
}

}  // namespace
}  // namespace ferry::test
