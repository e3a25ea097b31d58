// Compares each kernel of the quantized checkpoints with a plain loop.
#include <algorithm>
#include <bit>

#include "kernels/bit_fields.h"
#include "kernels/dequantize.h"
#include "kernels/magnitude.h"
#include "kernels/mxfp4.h"
#include "kernels/nf4.h"
#include "support.h"

namespace ferry::test {
namespace {

constexpr size_t kCounts[] = {1, 7, 16, 63, 64, 65, 333, 2048};

using Codes = OnEveryTarget;
INSTANTIATE_ON_EVERY_TARGET(Codes);

int field_at(const Bytes& bytes, size_t first_bit, uint32_t bits) {
  int field = 0;
  for (size_t bit = 0; bit < bits; ++bit)
    field |= (static_cast<int>(bytes[(first_bit + bit) / 8]) >> (first_bit + bit) % 8 & 1) << bit;
  return field;
}

uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }

TEST_P(Codes, FieldsOfEveryWidthAndOrder) {
  for (const size_t count : kCounts) {
    std::vector<uint8_t> codes(count + kUnpackingSlack);
    for (uint32_t bits = 1; bits <= 8; ++bits) {
      const Bytes stream = random_bytes((count * bits + 7) / 8 + kUnpackingSlack, bits);
      unpack_bit_fields(stream.data(), count, bits, codes.data());
      for (size_t i = 0; i < count; ++i) ASSERT_EQ(codes[i], field_at(stream, i * bits, bits)) << bits << " " << i;

      const size_t per_word = 32 / bits;
      const Bytes words = random_bytes(count / per_word * 4 + kUnpackingSlack, bits);
      unpack_padded_words(words.data(), count, bits, codes.data());
      for (size_t i = 0; i < count; ++i)
        ASSERT_EQ(codes[i], field_at(words, i / per_word * 32 + i % per_word * bits, bits));
    }
    const Bytes nibbles = random_bytes(count / 2 + kUnpackingSlack, 0);
    unpack_high_nibbles_first(nibbles.data(), count, codes.data());
    for (size_t i = 0; i < count; ++i) ASSERT_EQ(codes[i], field_at(nibbles, 4 * (i ^ 1), 4));
  }
}

TEST_P(Codes, NibblesArePairedInPlace) {
  for (const size_t size : kCounts) {
    const Bytes before = random_bytes(2 * size, 1);
    Bytes after = before;
    pair_nibbles(after.data(), &after[size], size, after.data(), &after[size]);
    for (size_t i = 0; i < 4 * size; ++i) {
      const size_t row = i / (2 * size);
      ASSERT_EQ(field_at(after, 4 * i, 4), field_at(before, 8 * (i % 2 * size + i / 2 % size) + 4 * row, 4));
    }
  }
}

TEST_P(Codes, Mxfp4IsRepackedForGgmlAndBack) {
  for (const size_t count : kCounts) {
    const Bytes codes = random_bytes(16 * count, 1);
    const Bytes scales = random_bytes(count, 2);
    Bytes blocks(17 * count);
    pack_mxfp4_blocks(codes.data(), scales.data(), count, blocks.data());
    for (size_t i = 0; i < 32 * count; ++i) {
      const size_t block = i / 32;
      ASSERT_EQ(blocks[17 * block], scales[block]);
      ASSERT_EQ(field_at(blocks, 8 * (17 * block + 1 + i % 16) + i % 32 / 16 * 4, 4), field_at(codes, 4 * i, 4));
    }
    Bytes codes_again(codes.size());
    Bytes scales_again(count);
    unpack_mxfp4_blocks(blocks.data(), count, codes_again.data(), scales_again.data());
    ASSERT_EQ(codes_again, codes);
    ASSERT_EQ(scales_again, scales);
  }
}

TEST_P(Codes, BecomeFloats) {
  const std::vector<float> table = gaussian(16, 2);
  for (const size_t count : kCounts) {
    std::vector<uint8_t> codes(count);
    std::vector<float> values(count);
    for (const int sign : {0, 4, 128}) {
      std::ranges::transform(random_bytes(count, 3), codes.begin(), [&](std::byte byte) {
        return static_cast<uint8_t>(static_cast<int>(byte) & (2 * sign - 1));
      });
      integers_to_floats(codes.data(), count, sign, values.data());
      for (size_t i = 0; i < count; ++i) ASSERT_EQ(values[i], codes[i] - 2 * (codes[i] & sign));
    }
    for (uint8_t& code : codes) code &= 15;
    look_up(codes.data(), count, NibbleTable(table.data()), values.data());
    for (size_t i = 0; i < count; ++i) ASSERT_EQ(values[i], table[codes[i]]);
  }
}

void check_operations(const Operands& operands, size_t count) {
  const std::vector<float> before = awkward_weights(count);
  for (const Operation operation : {Operation::kSubtract, Operation::kMultiply, Operation::kDivide, Operation::kAdd}) {
    std::vector<float> values = before;
    apply(operation, operands, values.data(), count);
    for (size_t i = 0; i < count; ++i) {
      const float x = before[i];
      const float y = operands.indexes != nullptr ? operands.values[operands.indexes[i]]
                                                  : operands.values[(operands.phase + i) / operands.group];
      const float expected[] = {x - y, x * y, x / y, x + y};
      ASSERT_EQ(bits_of(values[i]), bits_of(expected[static_cast<size_t>(operation)])) << operands.group << " " << i;
    }
  }
}

TEST_P(Codes, StepsTakeEachValuesOperand) {
  for (const size_t count : kCounts) {
    for (const uint64_t group : {1U, 3U, 16U, 32U, 64U, 128U, 5000U}) {
      for (const uint64_t phase : {uint64_t{0}, group / 2, group - 1})
        check_operations({gaussian((phase + count - 1) / group + 1, 5).data(), group, phase}, count);
    }
    std::vector<int32_t> indexes;
    for (const std::byte byte : random_bytes(count, 6)) indexes.push_back(static_cast<int32_t>(byte));
    check_operations({.values = gaussian(256, 5).data(), .indexes = indexes.data()}, count);
  }
}

// The fastest path needs integer zero points and scales with short mantissas.
TEST_P(Codes, ShiftingAndScalingAtOnce) {
  constexpr size_t kCount = 1001;
  const Bytes bytes = random_bytes(kCount + 1, 8);
  const auto* codes = reinterpret_cast<const uint8_t*>(bytes.data());
  for (const size_t entries : {3U, 37U, 256U}) {
    for (const auto& [mask, odd_zero] : {std::pair{~0xFFU, 255.0F}, {~0U, 1.0F}, {~0xFFU, 256.0F}, {~0xFFU, 0.5F}}) {
      std::vector<float> scales = gaussian(entries, 9);
      for (float& scale : scales) scale = std::bit_cast<float>(bits_of(scale) & mask);
      std::vector<float> zeros(codes, codes + entries);
      zeros.back() = odd_zero;
      std::vector<int32_t> indexes(kCount);
      for (size_t i = 0; i < kCount; ++i) indexes[i] = static_cast<int32_t>(codes[i + 1] % entries);
      const uint64_t group = kCount / entries + 2;
      for (const Operands& how :
           {Operands{scales.data(), group, 1}, Operands{.values = scales.data(), .indexes = indexes.data()}}) {
        std::vector<float> values(kCount);
        shift_and_scale(codes, kCount, zeros.data(), how, entries, values.data());
        for (size_t i = 0; i < kCount; ++i) {
          const size_t entry = how.indexes != nullptr ? static_cast<size_t>(indexes[i]) : (i + 1) / group;
          ASSERT_EQ(bits_of(values[i]), bits_of((static_cast<float>(codes[i]) - zeros[entry]) * scales[entry]));
        }
      }
    }
  }
}

TEST_P(Codes, PeaksOnlyRise) {
  std::vector<float> values = gaussian(333, 7);
  values[130] = -NAN;
  std::vector<float> peaks = {0, 0, 100};
  raise_peaks(values.data(), values.size(), 128, peaks.data());
  const auto [least, most] = std::minmax_element(values.begin(), values.begin() + 128);
  EXPECT_EQ(peaks[0], std::max(-*least, *most));
  EXPECT_TRUE(std::isnan(peaks[1]));
  EXPECT_EQ(peaks[2], 100);
}

int nearest_nf4(float value) {
  size_t code = 0;
  while (code < 15 && value > (kNf4Values[code] + kNf4Values[code + 1]) / 2) ++code;
  return static_cast<int>(code);
}

TEST_P(Codes, Nf4TakesTheNearest) {
  for (const size_t count : {1U, 64U, 129U, 100'000U}) {
    const std::vector<float> values = awkward_weights(count);
    Bytes codes((count + 1) / 2);
    std::vector<float> scales((count + kNf4Block - 1) / kNf4Block);
    encode_nf4(values.data(), count, codes.data(), scales.data());
    for (size_t first = 0; first < count; first += kNf4Block) {
      const size_t end = std::min(first + kNf4Block, count);
      const bool whole = end - first == kNf4Block;
      float peak = 0;
      for (size_t i = first; i < end; ++i) peak = std::max(peak, std::abs(values[i]));
      const float divisor = std::max(peak, 1e-38F);
      ASSERT_EQ(scales[first / kNf4Block], whole ? peak : divisor);
      for (size_t i = first; i < end; ++i)
        ASSERT_EQ(field_at(codes, 4 * (i ^ 1), 4), nearest_nf4(whole ? values[i] * (1 / divisor) : values[i] / divisor))
            << i;
    }
  }
}

}  // namespace
}  // namespace ferry::test
