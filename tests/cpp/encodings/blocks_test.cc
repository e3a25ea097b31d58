// Compares ggml's block kernels with their scalar versions. tests/peers compares the kernels with ggml itself.
#include <algorithm>
#include <bit>
#include <cmath>

#include <limits>

#include "encodings/spec.h"
#include "encodings/transcode.h"
#include "formats/gguf/gguf.h"
#include "scalar_blocks.h"
#include "support.h"

namespace ferry::test {
namespace {

using Blocks = OnEveryTarget;
INSTANTIATE_ON_EVERY_TARGET(Blocks);

bool is_ggml_block(Encoding encoding) { return encoding.is_quantized() && gguf::kFormat.holds(encoding); }

std::vector<Encoding> encoders() {
  std::vector<Encoding> found;
  for (const Encoding encoding : all_encodings()) {
    if (is_ggml_block(encoding) && can_transcode(DType::kF32, encoding)) found.push_back(encoding);
  }
  return found;
}

TEST_P(Blocks, DecodeAsTheScalarDecodersDo) {
  constexpr size_t kBlocks = 101;
  for (const Encoding encoding : all_encodings()) {
    if (!is_ggml_block(encoding)) continue;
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

// Returns importances that span several orders of magnitude and include some zeros.
std::vector<float> random_importance(size_t count) {
  std::vector<float> importance = gaussian(count, 5);
  for (float& value : importance) value = value < -1.5F ? 0 : std::exp(3 * value);
  return importance;
}

TEST_P(Blocks, EncodeAsTheScalarEncodersDo) {
  constexpr size_t kMatrices = 3;
  constexpr size_t kRows = 9;  // The rows and their blocks leave the last SIMD batch partly empty.
  for (const Encoding encoding : encoders()) {
    const size_t columns = encoding.block_values() == 32 ? 736 : 768;
    const size_t count = kMatrices * kRows * columns;
    const std::vector<float> importance = random_importance(kMatrices * columns);
    const Tensor importance_tensor = Tensor::from_vector("importance", {kMatrices, columns}, importance);
    for (const std::vector<float>& values : {gaussian(count, 1), awkward_weights(count)}) {
      for (const bool given : {false, true}) {
        if (!given && needs_importance(encoding)) continue;
        const Array bytes = quantize(Tensor::from_vector("w", {kMatrices, kRows, columns}, values), encoding,
                                     given ? std::optional(importance_tensor) : std::nullopt);
        ASSERT_EQ(bytes.shape(), (Shape{kMatrices, kRows, encoding.nbytes(columns)}));
        const size_t weighted_columns = given && encoding.spec().encode_weighted != nullptr ? columns : 0;
        for (size_t row = 0; row < kMatrices * kRows; ++row) {
          const std::vector<uint8_t> expected =
              scalar_encode(encoding, std::span(values).subspan(row * columns, columns),
                            std::span(importance).subspan(row / kRows * columns, weighted_columns));
          const auto actual = bytes.values<uint8_t>().subspan(row * expected.size(), expected.size());
          ASSERT_EQ(std::vector(actual.begin(), actual.end()), expected)
              << encoding.name() << " row " << row << " " << given;
        }
      }
    }
  }
}

// The IQ2 and IQ3 encoders skip neighbours that cannot win in real numbers. With small whole values and equal
// importances, many values lie halfway between two levels, and many neighbours tie but for rounding.
TEST_P(Blocks, GridEncodersBreakTiesAsTheScalarEncodersDo) {
  constexpr size_t kCount = size_t{32} * 256;
  std::vector<float> values = gaussian(kCount, 6);
  for (size_t i = 0; i < kCount; ++i) values[i] = std::round(std::clamp(3 * values[i], -6.0F, 6.0F)) * 0.037F;
  std::vector<float> importance(kCount, 1);
  for (size_t i = kCount / 2; i < kCount; i += 3) importance[i] = 0;
  for (const char* name : {"iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"}) {
    const Encoding encoding = Encoding::parse(name);
    const Array bytes = quantize(Tensor::from_vector("w", {1, kCount}, values), encoding,
                                 Tensor::from_vector("importance", {kCount}, importance));
    EXPECT_TRUE(std::ranges::equal(bytes.values<uint8_t>(), scalar_encode(encoding, values, importance))) << name;
  }
}

TEST_P(Blocks, EncodersRefuseWhatTheyCannotStore) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const Tensor ones = Tensor::from_vector("importance", {256}, std::vector<float>(256, 1));
  for (const Encoding encoding : encoders()) {
    for (const float bad : {std::nanf(""), -std::nanf(""), kInfinity, -kInfinity, 1e9F, -1e9F, 3e38F}) {
      for (const size_t position : {0U, 31U, 300U, 767U}) {
        std::vector<float> values = gaussian(768, 2);
        values[position] = bad;
        if (std::isfinite(bad) && encoding.name() == "mxfp4") continue;  // MXFP4's scale has the range of f32.
        for (const auto& importance : {std::optional<Tensor>(), std::optional(ones)}) {
          if (!importance && needs_importance(encoding)) continue;
          const auto message = message_of<Error>([&] {
            quantize(Tensor::from_vector("odd", {3, 256}, values), encoding, importance);
          });
          EXPECT_TRUE(contains(message, "\"odd\"") && contains(message, std::isfinite(bad) ? "too large" : "NaN"))
              << encoding.name() << " " << bad << ": " << message;
        }
      }
    }
  }
}

}  // namespace
}  // namespace ferry::test
