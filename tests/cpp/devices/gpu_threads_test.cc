// Compiles the code of the GPU's threads for the host, and compares its results with the CPU's kernels.
#include <cstring>

#include "devices/cuda/blocks.h"
#include "kernels/minifloat.h"
#include "support.h"

namespace ferry::test {
namespace {

TEST(GpuThreads, DecodeAnyBlocksToTheCpusBits) {
  constexpr uint64_t kValues = 1 << 16;
  for (const char* name : {"q4_0", "q8_0", "q4_k", "q5_k", "q6_k"}) {
    const Encoding encoding = Encoding::parse(name);
    const Bytes blocks = random_bytes(encoding.nbytes(kValues), encoding.block_bytes());
    const Tensor tensor = Tensor::from_bytes("w", encoding, {kValues}, blocks);
    const std::vector<float> values = tensor.to_vector<float>();
    for (const DType to : {DType::kF32, DType::kF16, DType::kBF16}) {
      const Array out = Array::allocate(to, {kValues});
      const cuda::DecodeJob job{blocks.data(), out.data(), nullptr, kValues, cuda::block_type_of(encoding).value(), to};
      uint64_t overflows = 0;
      for (uint64_t thread = 0; thread < kValues / cuda::kValuesPerThread + 100; ++thread)
        overflows += cuda::decode_blocks(job, thread);

      Bytes expected(out.nbytes());
      EXPECT_EQ(overflows, tensor.read(to, expected));
      // Some random scales are NaN, and IEEE 754 does not fix the bits of a NaN result.
      const std::vector<float> decoded = out.as_tensor("out").to_vector<float>();
      const size_t width = Encoding(to).block_bytes();
      for (size_t i = 0; i < kValues; ++i) {
        ASSERT_TRUE(std::isnan(values[i]) ? std::isnan(decoded[i])
                                          : std::memcmp(out.data() + i * width, &expected[i * width], width) == 0)
            << name << " to " << dtype_name(to) << ", value " << i;
      }
    }
  }
}

TEST(GpuThreads, RoundAsTheCpuDoes) {
  // The values have every sign, exponent and kept mantissa, with dropped bits at a tie and on both sides of it.
  std::vector<float> values;
  for (uint32_t high = 0; high < 1U << 20; ++high) {
    for (const uint32_t low : {0U, 1U, 0xFFFU}) values.push_back(std::bit_cast<float>(high << 12 | low));
  }
  std::vector<uint16_t> halves(values.size());
  std::vector<uint16_t> bfloats(values.size());
  const uint64_t expected = narrow(kHalf, values.data(), values.size(), reinterpret_cast<std::byte*>(halves.data()));
  narrow(kBfloat16, values.data(), values.size(), reinterpret_cast<std::byte*>(bfloats.data()));
  unsigned overflows = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    ASSERT_EQ(cuda::narrow_to_half(values[i], overflows), halves[i]) << values[i];
    ASSERT_EQ(cuda::narrow_to_bf16(values[i]), bfloats[i]) << values[i];
  }
  EXPECT_EQ(overflows, expected);
}

}  // namespace
}  // namespace ferry::test
