// The block kernels against their scalar versions. tests/peers holds both to ggml.
#include <bit>
#include <cmath>
#include <functional>
#include <limits>

#include "encodings/spec.h"
#include "scalar_blocks.h"
#include "support.h"

namespace ferry::test {
namespace {

using Blocks = OnEveryTarget;
INSTANTIATE_ON_EVERY_TARGET(Blocks);

std::vector<Encoding> encoders() {
  std::vector<Encoding> found;
  for (const Encoding encoding : all_encodings()) {
    if (encoding.is_quantized() && encoding.spec().encode != nullptr) found.push_back(encoding);
  }
  return found;
}

// Runs of 32 to 256 values, each of one awkward kind and one magnitude.
std::vector<float> awkward_weights(size_t count) {
  const std::function<float(float)> kinds[] = {
      [](float x) { return x; },
      [](float) { return 0.0F; },
      [](float x) { return std::copysign(0.0F, x); },
      [](float) { return 1.0F; },
      [](float) { return -1.0F; },
      [](float x) { return std::abs(x); },
      [](float x) { return -std::abs(x); },
      [](float x) { return std::round(2 * x) / 2; },
      [](float x) { return x * x * x; },
      [](float x) { return x > 2 ? 100 * x : x; },
      [](float x) { return x > 1.5F ? x : 0; },
      [](float x) { return -1 + x * 1e-7F; },
      [](float x) { return -5 + x * 1e-3F; },
  };
  constexpr float kMagnitudes[] = {1, 1, 0.02F, 0.02F, 30, 1e-4F, 1e-7F, 1e-12F, 1e-20F, 1e-37F, 1e-42F};
  std::mt19937 random(3);
  std::vector<float> values = gaussian(count, 4);
  for (size_t i = 0; i < count;) {
    const auto& kind = kinds[random() % std::size(kinds)];
    const float magnitude = kMagnitudes[random() % std::size(kMagnitudes)];
    for (size_t end = std::min(count, i + (size_t{32} << random() % 4)); i < end; ++i)
      values[i] = kind(values[i]) * magnitude;
  }
  return values;
}

TEST_P(Blocks, DecodeAsTheScalarDecodersDo) {
  constexpr size_t kBlocks = 101;
  for (const Encoding encoding : all_encodings()) {
    if (!encoding.is_quantized()) continue;
    const Bytes bytes = random_bytes(kBlocks * encoding.block_bytes(), encoding.block_bytes());
    const auto values = Tensor::from_bytes("w", encoding, {kBlocks, encoding.block_values()}, bytes).to_vector<float>();
    for (size_t i = 0; i < values.size(); ++i) {
      const auto* block =
          reinterpret_cast<const uint8_t*>(&bytes[i / encoding.block_values() * encoding.block_bytes()]);
      const float expected = scalar_decode(encoding.name(), block, static_cast<int>(i % encoding.block_values()));
      if (std::isnan(expected) && std::isnan(values[i])) continue;
      ASSERT_EQ(std::bit_cast<uint32_t>(values[i]), std::bit_cast<uint32_t>(expected))
          << encoding.name() << " value " << i;
    }
  }
}

TEST_P(Blocks, EncodeAsTheScalarEncodersDo) {
  constexpr size_t kValues = 301 * 256;  // An odd number of blocks leaves a batch part full.
  for (const std::vector<float>& values : {gaussian(kValues, 1), awkward_weights(kValues)}) {
    for (const Encoding encoding : encoders()) {
      const Bytes bytes = read_as(Tensor::from_vector("w", {kValues}, values), encoding);
      for (size_t block = 0; block < kValues / encoding.block_values(); ++block) {
        std::vector<uint8_t> expected(encoding.block_bytes());
        scalar_encode(encoding.name(), &values[block * encoding.block_values()], expected.data());
        const auto* actual = reinterpret_cast<const uint8_t*>(&bytes[block * expected.size()]);
        ASSERT_EQ(std::vector(actual, actual + expected.size()), expected) << encoding.name() << " block " << block;
      }
    }
  }
}

TEST_P(Blocks, EncodersRefuseWhatTheyCannotStore) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const Encoding encoding : encoders()) {
    for (const float bad : {std::nanf(""), -std::nanf(""), kInfinity, -kInfinity, 1e9F, -1e9F, 3e38F}) {
      for (const size_t position : {0U, 31U, 300U, 767U}) {
        std::vector<float> values = gaussian(768, 2);
        values[position] = bad;
        const auto message = message_of<Error>([&] {
          read_as(Tensor::from_vector("odd", {3, 256}, values), encoding);
        });
        EXPECT_TRUE(contains(message, "\"odd\"") && contains(message, std::isfinite(bad) ? "too large" : "NaN"))
            << message;
      }
    }
  }
}

}  // namespace
}  // namespace ferry::test
