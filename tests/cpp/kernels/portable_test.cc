// Arithmetic that must not depend on the system's C library or on the width of its `long`.
#include "codecs/crc.h"
#include "kernels/fused.h"
#include "support.h"

namespace ferry::test {
namespace {

TEST(FusedMultiplyAdd, RoundsOnce) {
  constexpr float kRoot = 1 + 0x1p-12F;  // Its square lies midway between kBelow and kAbove.
  constexpr float kBelow = 1 + 0x1p-11F;
  constexpr float kAbove = kBelow + 0x1p-23F;
  for (const float sign : {1.0F, -1.0F}) {
    EXPECT_EQ(fused_multiply_add(sign * kRoot, kRoot, sign * 0x1p-80F), sign * kAbove);
    EXPECT_EQ(fused_multiply_add(sign * kRoot, kRoot, sign * -0x1p-80F), sign * kBelow);
    EXPECT_EQ(fused_multiply_add(sign * kRoot, kRoot, 0), sign * kBelow);
    EXPECT_EQ(fused_multiply_add(sign * kRoot, kRoot, -sign * kBelow), sign * 0x1p-24F);
    EXPECT_EQ(fused_multiply_add(sign * INFINITY, 2, 1), sign * INFINITY);
  }
}

// The polynomial is primitive, so a share is the same again after 2^32 - 1 more bytes.
TEST(Crc32, SharesReachBeyond4GiB) {
  for (const uint64_t periods : {1U, 2U, 100U})
    EXPECT_EQ(crc32_share(0x12345678, periods * UINT32_MAX + 1000), crc32_share(0x12345678, 1000));
}

}  // namespace
}  // namespace ferry::test
