#include "base/wide_double.h"

#include <gtest/gtest.h>

#include <cfloat>
#include <cstdint>
#include <random>

namespace ferry::test {
namespace {

// Scaling by a power of two changes no rounding, so plain doubles give the answers for numbers far outside their range.
TEST(WideDouble, RoundsAsADoubleDoesAtAnyScale) {
  std::mt19937_64 random(1);
  const auto power = [&](int most) { return static_cast<int>(random() % static_cast<uint64_t>(2 * most)) - most; };
  const auto number = [&] { return std::ldexp(static_cast<double>(static_cast<int64_t>(random())), power(300)); };
  for (int i = 0; i < 20'000; ++i) {
    const double a = number();
    const double b = i % 2 == 0 ? number() : std::nextafter(-a, 0.0);
    const WideDouble root = std::ldexp(1.0, power(1000));
    const WideDouble scale = root * root;
    ASSERT_EQ(static_cast<double>((a * scale + b * scale) / scale), a + b);
    ASSERT_EQ(static_cast<double>((a * scale - b * scale) / scale), a - b);
    ASSERT_EQ(static_cast<double>((a * scale) * (b * scale) / scale / scale), a * b);
    ASSERT_EQ(static_cast<double>((a * scale) / (b * scale)), a / b);
    ASSERT_EQ(static_cast<double>((std::abs(a) * scale).sqrt() / root), std::sqrt(std::abs(a)));
  }
}

TEST(WideDouble, HoldsTheSquaresOfTheLargestAndSmallestDoubles) {
  for (const double value : {DBL_MAX, DBL_TRUE_MIN, 0.0}) {
    const WideDouble square = WideDouble(value) * value;
    EXPECT_EQ(static_cast<double>((square + 0.0).sqrt()), value);
    EXPECT_TRUE((square - square).is_zero());
  }
  EXPECT_EQ(static_cast<double>(WideDouble(DBL_MAX) + DBL_MAX), HUGE_VAL);
  EXPECT_EQ(static_cast<double>((WideDouble(1) / 0.0).sqrt()), HUGE_VAL);
}

TEST(ExactNumber, KeepsWhatADoubleLosesOfAnInteger) {
  EXPECT_EQ(exact_number(UINT64_MAX).rounded, 0x1p64);
  EXPECT_EQ(exact_number(UINT64_MAX).rest, -1);
  EXPECT_EQ(exact_number(INT64_MIN + 1).rounded, -0x1p63);
  EXPECT_EQ(exact_number(INT64_MIN + 1).rest, 1);
}

}  // namespace
}  // namespace ferry::test
