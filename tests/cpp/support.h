// Helpers that the C++ tests share.
#pragma once

#include <gtest/gtest.h>
#include <tensorferry/tensorferry.h>

#include <cmath>
#include <functional>
#include <random>
#include <string>
#include <vector>

namespace ferry::test {

using Bytes = std::vector<std::byte>;

inline Bytes random_bytes(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  Bytes bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

inline std::vector<float> gaussian(size_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

// Returns runs of 32 to 256 values. Each run has one magnitude and one pattern that is hard for an encoder.
inline std::vector<float> awkward_weights(size_t count) {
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

inline Bytes read_as(const Tensor& tensor, Encoding encoding) {
  Bytes bytes(encoding.nbytes(tensor.size()));
  tensor.read(encoding, bytes);
  return bytes;
}

inline Bytes stored_bytes(const Tensor& tensor) { return read_as(tensor, tensor.encoding()); }

inline Bytes write_to_memory(const Archive& archive, const ConvertOptions& options) {
  MemorySink sink;
  convert(archive, sink, options);
  return sink.take();
}

// Returns the message of the Exception that `call` throws.
template <class Exception, class Call>
std::string message_of(Call call) {
  try {
    call();
  } catch (const Exception& error) {
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return {};
}

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// Runs each test on every SIMD target that the CPU has.
class OnEveryTarget : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { set_simd_target(GetParam()); }
  void TearDown() override { set_simd_target(simd_targets().front()); }
};

#define INSTANTIATE_ON_EVERY_TARGET(Suite) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(simd_targets()), [](const auto& target) { return target.param; })

}  // namespace ferry::test
