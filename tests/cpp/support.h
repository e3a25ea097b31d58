// What the tests share.
#pragma once

#include <gtest/gtest.h>
#include <tensorferry/tensorferry.h>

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

// The message of the Exception that `call` throws.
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
