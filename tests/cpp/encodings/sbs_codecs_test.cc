// Compares the SBS codecs with scalar versions written from the layouts. tests/peers compares them with gemma.cpp.
#include <algorithm>
#include <bit>
#include <limits>

#include "base/bytes.h"
#include "encodings/sbs.h"
#include "kernels/fused.h"
#include "kernels/magnitude.h"
#include "support.h"

namespace ferry::test {
namespace {

using SbsCodecs = OnEveryTarget;
INSTANTIATE_ON_EVERY_TARGET(SbsCodecs);

constexpr size_t kLengths[] = {1, 2, 15, 63, 127, 128, 129, 255, 256, 257, 1001, 9999};

float scalar_sfp(std::byte byte) {
  const int code = std::to_integer<int>(byte) & 127;
  const double magnitude = code == 0   ? 0
                           : code < 64 ? std::ldexp(1 + (code & 3) / 4.0, (code >> 2) - 23)
                                       : std::ldexp(1 + (code & 7) / 8.0, (code >> 3) - 15);
  return static_cast<float>(byte >= std::byte{128} ? -magnitude : magnitude);
}

std::byte scalar_to_sfp(float value) {
  const auto cut = static_cast<int>(std::bit_cast<uint32_t>(std::abs(value)) >> 17);
  const int code = cut >= 7680 ? ((cut + 3 + (cut >> 3 & 1)) >> 3) - 896 : ((cut + 7 + (cut >> 4 & 1)) >> 4) - 416;
  return static_cast<std::byte>(code < 0 ? 0 : std::max(code, 1) + (value < 0 ? 128 : 0));
}

float bf16_at(const std::byte* bytes) { return std::bit_cast<float>(uint32_t{load<uint16_t>(bytes)} << 16); }

float rounded_to_bf16(float value) {
  return value == 0 ? 0
                    : std::ldexp(std::nearbyint(std::ldexp(value, 7 - std::max(std::ilogb(value), -126))),
                                 std::max(std::ilogb(value), -126) - 7);
}

float scalar_value(Encoding encoding, const Bytes& bytes, size_t i) {
  if (encoding == kSfp) return scalar_sfp(bytes[i]);
  if (encoding == kNuq) {
    const std::byte* group = &bytes[i / 256 * 144];
    return scalar_sfp(group[std::to_integer<int>(group[16 + i % 256 / 2] >> (i % 2 * 4)) & 15]);
  }
  const std::byte* group = &bytes[i / 128 * 132];
  return fused_multiply_add(bf16_at(group), static_cast<float>(load<int8_t>(group + 4 + i % 128)),
                            -bf16_at(group + 2) * bf16_at(group));
}

Bytes scalar_to_i8(std::span<const float> values) {
  Bytes bytes;
  for (; !values.empty(); values = values.subspan(std::min<size_t>(128, values.size()))) {
    const std::span<const float> group = values.first(std::min<size_t>(128, values.size()));
    const auto [low, high] = std::ranges::minmax(group);
    const float factor = std::min(255 / (high == low ? 1 : high - low), 0x1.FEp127F);
    const float zero = rounded_to_bf16(std::trunc(fused_multiply_add(-factor, low, -128.0F)));
    for (const float field : {rounded_to_bf16(1 / factor), zero}) {
      for (const int shift : {16, 24}) bytes.push_back(static_cast<std::byte>(std::bit_cast<uint32_t>(field) >> shift));
    }
    for (const float value : group) {
      const float code =
          std::clamp(std::nearbyint(fused_multiply_add(rounded_to_bf16(factor), value, zero)), -128.0F, 127.0F);
      bytes.push_back(static_cast<std::byte>(static_cast<int>(code)));
    }
  }
  return bytes;
}

// Returns the least squared error that any NUQ table gives a group, by trying every pair of neighbouring centres.
double least_nuq_error(std::span<const float> group) {
  std::vector<double> centres;
  for (int code = 1; code < 256; ++code) centres.push_back(scalar_sfp(static_cast<std::byte>(code)));
  std::ranges::sort(centres);
  const auto error_between = [&](double low, double high) {
    double sum = 0;
    for (const double x : group) sum += x > low && x <= high ? std::pow(std::min(x - low, high - x), 2) : 0;
    return sum;
  };
  std::vector<std::vector<double>> between(centres.size());
  std::vector<double> least;  // least[i] is the least error of the values up to centre i, if i is the last centre used.
  for (size_t high = 0; high < centres.size(); ++high) {
    for (size_t low = 0; low < high; ++low) between[high].push_back(error_between(centres[low], centres[high]));
    least.push_back(error_between(-HUGE_VAL, centres[high]));
  }
  for (int count = 2; count <= 16; ++count) {
    for (size_t high = centres.size(); high-- > 0;) {
      for (size_t low = 0; low < high; ++low) least[high] = std::min(least[high], least[low] + between[high][low]);
    }
  }
  for (size_t last = 0; last < centres.size(); ++last) least[last] += error_between(centres[last], HUGE_VAL);
  return std::ranges::min(least);
}

Bytes encoded(const std::vector<float>& values, Encoding encoding) {
  return read_as(Tensor::from_vector("w", {values.size()}, values), encoding);
}

std::vector<float> within_sfp(std::vector<float> values, float factor = 1) {
  for (float& value : values) value = std::clamp(value * factor, -kLargestSfp, kLargestSfp);
  return values;
}

TEST_P(SbsCodecs, DecodeAsTheScalarDecodersDo) {
  for (const Encoding encoding : {Encoding(kSfp), Encoding(kNuq), Encoding(kSbsI8)}) {
    for (const size_t count : kLengths) {
      Bytes bytes = random_bytes(encoding.nbytes(count), count);
      for (size_t at = 0; encoding == kSbsI8 && at < bytes.size(); at += 132) {
        for (const size_t field : {at + 1, at + 3}) bytes[field] = (bytes[field] & std::byte{0x87}) | std::byte{0x38};
      }
      const auto values = Tensor::from_bytes("w", encoding, {count}, bytes).to_vector<float>();
      for (size_t i = 0; i < count; ++i) {
        ASSERT_EQ(std::bit_cast<uint32_t>(values[i]), std::bit_cast<uint32_t>(scalar_value(encoding, bytes, i)))
            << encoding.name() << " value " << i << " of " << count;
      }
    }
  }
}

TEST_P(SbsCodecs, SfpEncodesEveryUpperHalfAsTheScalarEncoderDoes) {
  std::vector<float> values = {kLargestSfp, -kLargestSfp, 0};
  for (uint32_t upper = 0; upper < 0x3FF0; ++upper) {
    for (const uint32_t rest : {0U, 0xFFFFU, 0x80000001U}) values.push_back(std::bit_cast<float>(upper << 16 | rest));
  }
  const Bytes bytes = encoded(values, kSfp);
  uint64_t flushed = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    ASSERT_EQ(bytes[i], scalar_to_sfp(values[i])) << values[i];
    flushed += values[i] != 0 && bytes[i] == std::byte{0} ? 1U : 0U;
  }
  Bytes again(values.size());
  EXPECT_EQ(kSfp.encode(values.data(), values.size(), again.data()).underflows, flushed);
}

TEST_P(SbsCodecs, I8EncodesAsTheScalarEncoderDoes) {
  for (const size_t count : kLengths)
    EXPECT_EQ(encoded(gaussian(count, count), kSbsI8), scalar_to_i8(gaussian(count, count)));
  const std::vector<float> awkward = awkward_weights(200'000);
  EXPECT_TRUE(encoded(awkward, kSbsI8) == scalar_to_i8(awkward));
}

TEST_P(SbsCodecs, I8KeepsGroupsThatOverflowGemmaCppsZeroPoint) {
  for (const std::vector<float>& values :
       {std::vector{1e8F, 1e8F}, {0.3F, std::nextafter(0.3F, 1.0F)}, {1e-38F, 2e-37F}}) {
    const Bytes bytes = encoded(values, kSbsI8);
    EXPECT_NEAR(scalar_value(kSbsI8, bytes, 1), values[1], values[1] / 32);
  }
}

TEST_P(SbsCodecs, NuqIsTheSameOnEveryTargetAndInEveryPosition) {
  for (const std::vector<float>& values :
       {within_sfp(gaussian(30'001, 1), 0.25F), within_sfp(awkward_weights(60'001))}) {
    const Bytes bytes = encoded(values, kNuq);
    const Bytes later = encoded({values.begin() + 256, values.end()}, kNuq);
    EXPECT_TRUE(std::equal(later.begin(), later.end(), bytes.begin() + 144));
    set_simd_target(simd_targets().back());
    EXPECT_TRUE(encoded(values, kNuq) == bytes);
    set_simd_target(GetParam());
  }
}

TEST(Nuq, ComesCloseToTheLeastPossibleError) {
  std::vector<float> with_outliers = within_sfp(gaussian(512, 3), 1e-4F);
  with_outliers[7] = with_outliers[300] = kLargestSfp;
  for (const std::vector<float>& values : {within_sfp(gaussian(1024, 1), 0.25F),
                                           within_sfp(gaussian(700, 2), 0.002F),
                                           with_outliers,
                                           within_sfp(awkward_weights(2048)),
                                           {0.3F, 0.3F, -1e-7F}}) {
    const Bytes bytes = encoded(values, kNuq);
    double error = 0;
    double least = 0;
    for (size_t i = 0; i < values.size(); ++i) error += std::pow(double{values[i]} - scalar_value(kNuq, bytes, i), 2);
    for (size_t first = 0; first < values.size(); first += 256)
      least += least_nuq_error(std::span(values).subspan(first, std::min<size_t>(256, values.size() - first)));
    EXPECT_GE(error, least * 0.999999);
    EXPECT_LE(error, least * 1.01);
  }
}

TEST_P(SbsCodecs, EncodersRefuseWhatTheyCannotStore) {
  constexpr float kInfiniteWeight = std::numeric_limits<float>::infinity();
  for (const Encoding encoding : {Encoding(kSfp), Encoding(kNuq), Encoding(kSbsI8)}) {
    for (const float bad :
         {std::nanf(""), -std::nanf(""), kInfiniteWeight, -kInfiniteWeight, 1.8750001F, -1.95F, 3e38F}) {
      if (encoding == kSbsI8 && std::abs(bad) < 2) continue;
      for (const size_t position : {0U, 31U, 4097U, 5000U}) {
        std::vector<float> values = within_sfp(gaussian(5001, 2));
        values[position] = bad;
        if (encoding == kSbsI8 && std::isfinite(bad)) values[position == 0 ? 1 : position - 1] = -bad;
        const auto message = message_of<Error>([&] { encoded(values, encoding); });
        EXPECT_TRUE(contains(message, "\"w\"") && contains(message, std::isfinite(bad) ? "range" : "NaN"))
            << encoding.name() << " " << bad << ": " << message;
      }
    }
  }
}

TEST_P(SbsCodecs, RunsAreMeasuredAndScaledAsByPlainLoops) {
  for (const size_t count : kLengths) {
    const std::vector<float> values = gaussian(count, count);
    std::vector<float> products = values;
    std::vector<float> bounded = values;
    multiply(products.data(), count, 0.7F);
    multiply_within(bounded.data(), count, 0.7F, 1);
    float largest = 0;
    for (size_t i = 0; i < count; ++i) {
      largest = std::max(largest, std::abs(values[i]));
      ASSERT_EQ(products[i], values[i] * 0.7F);
      ASSERT_EQ(bounded[i], std::clamp(values[i] * 0.7F, -1.0F, 1.0F));
    }
    EXPECT_EQ(largest_magnitude(values.data(), count), largest);
    products[0] = 0;
    EXPECT_EQ(count_below(products.data(), count, 0.5F),
              std::ranges::count_if(products, [](float x) { return x != 0 && std::abs(x) < 0.5F; }));
  }
}

}  // namespace
}  // namespace ferry::test
