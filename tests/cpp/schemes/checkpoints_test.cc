// Runs quantized checkpoints under the sanitizers. tests/python and tests/peers check the values against NumPy and each
// scheme's own library.
#include <map>

#include "support.h"
#include "tensor/transposed.h"

namespace ferry::test {
namespace {

using enum DType;

struct Part {
  std::string name;
  DType dtype;
  Shape shape;
  std::vector<int32_t> integers = {};  // If empty, the bytes are random.
};

struct Checkpoint {
  std::string config;
  std::vector<Part> parts;
};

Tensor random_tensor(const std::string& name, DType dtype, const Shape& shape) {
  const auto bytes = random_bytes(Encoding(dtype).nbytes(element_count(shape)), name.size());
  return {name, dtype, shape, memory_source(Bytes(bytes)), 0};
}

Archive open_checkpoint(const Checkpoint& checkpoint) {
  Archive parts;
  for (const auto& [name, dtype, shape, integers] : checkpoint.parts) {
    const bool given = !integers.empty() && dtype == kI32 && element_count(shape) == integers.size();
    parts.tensors.add(given ? Tensor::from_vector("l." + name, shape, integers)
                            : random_tensor("l." + name, dtype, shape));
  }
  return open(memory_source(write_to_memory(parts, {.to = "safetensors"})), {.quantization_config = checkpoint.config});
}

// Returns sample checkpoints, whose layers are 32 x 96 in groups of 32.
std::vector<Checkpoint> checkpoints() {
  std::vector<int32_t> groups(96);
  for (size_t i = 0; i < groups.size(); ++i) groups[i] = static_cast<int32_t>(i % 3);
  return {
      {R"({"meta": {"quantizer": ["gptqmodel:1.0.0"]}})",
       {{"qweight", kI32, {9, 32}},
        {"qzeros", kI32, {3, 3}},
        {"scales", kF16, {3, 32}},
        {"g_idx", kI32, {96}, groups}}},
      {"", {{"qweight", kI32, {96, 4}}, {"qzeros", kI32, {3, 4}}, {"scales", kF16, {3, 32}}}},
      {"",
       {{"weight_packed", kI32, {32, 12}},
        {"weight_shape", kI32, {2}, {32, 96}},
        {"weight_scale", kBF16, {32, 3}},
        {"weight_g_idx", kI32, {96}, groups}}},
      {"",
       {{"weight_packed", kI32, {32, 12}},
        {"weight_shape", kI32, {2}, {32, 96}},
        {"weight_scale", kF32, {32, 3}},
        {"weight_zero_point", kI32, {4, 3}}}},
      {R"({"weight_block_size": [20, 40]})", {{"weight", kF8E4M3, {32, 96}}, {"weight_scale_inv", kF32, {2, 3}}}},
      {"", {{"weight", kI8, {32, 96}}, {"SCB", kF32, {32}}}},
      {"", {{"weight", kU8, {32, 48}}, {"weight_scale", kF8E4M3, {32, 6}}, {"weight_scale_2", kF32, {}}}},
      {"", {{"weight_blocks", kU8, {1, 96, 1, 16}}, {"weight_scales", kU8, {1, 96, 1}}}},
      {R"({"bits": 5, "group_size": 32})",
       {{"weight", kU32, {32, 15}}, {"scales", kF16, {32, 3}}, {"biases", kF16, {32, 3}}}},
  };
}

bool same(float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); }

TEST(Checkpoints, AnyBoxIsThatOfTheWhole) {
  std::mt19937 random(1);
  for (const Checkpoint& checkpoint : checkpoints()) {
    const Tensor layer = open_checkpoint(checkpoint).at("l.weight");
    ASSERT_TRUE(layer.scheme().has_value());
    const std::vector<float> whole = layer.to_vector<float>();
    ASSERT_EQ(whole.size(), 32U * 96U);
    for (int trial = 0; trial < 50; ++trial) {
      const Range rows = {random() % 16, 1 + random() % 16};
      const Range columns = {random() % 48, 1 + random() % 48};
      std::vector<Range> ranges = {rows, columns};
      if (layer.shape().size() == 3) ranges.insert(ranges.begin(), {0, 1});
      const std::vector<float> part = layer.slice(ranges).to_vector<float>();
      for (size_t i = 0; i < part.size(); ++i)
        ASSERT_PRED2(same, part[i], whole[(rows.start + i / columns.count) * 96 + columns.start + i % columns.count]);
    }
  }
}

TEST(Checkpoints, PartsOfAnyShapeAreReadOrRefused) {
  constexpr DType kTypes[] = {kU8, kI8, kI16, kI32, kU32, kI64, kF16, kF32, kF8E4M3, kF8E8M0, kBool, kC64};
  constexpr uint64_t kSizes[] = {0, 1, 1, 2, 3, 4, 6, 9, 12, 16, 32, 33, 96};
  std::mt19937 random(2);
  std::map<bool, int> outcomes;
  for (const Checkpoint& original : checkpoints()) {
    for (int trial = 0; trial < 400; ++trial) {
      Checkpoint checkpoint = original;
      Part& part = checkpoint.parts[random() % checkpoint.parts.size()];
      if (random() % 3 == 0) part.dtype = kTypes[random() % std::size(kTypes)];
      if (random() % 4 == 0) part.shape.resize(random() % 4, 1);
      for (uint64_t& size : part.shape) size = random() % 3 == 0 ? kSizes[random() % std::size(kSizes)] : size;
      const Archive archive = open_checkpoint(checkpoint);
      try {
        write_to_memory(archive, {.dtype = kF32, .to = "safetensors"});
        ++outcomes[true];
      } catch (const Error&) {
        ++outcomes[false];
      }
    }
  }
  EXPECT_GT(outcomes[true], 500);
  EXPECT_GT(outcomes[false], 500);
}

TEST(Checkpoints, TransposingAcrossBandsAndSlabs) {
  for (const Shape& shape : {Shape{1, 1}, Shape{2, 70, 1100}, Shape{2'200'000, 2}}) {
    const Tensor stored = random_tensor("", kU32, shape);
    const std::vector<uint32_t> before = stored.to_vector<uint32_t>();
    const std::vector<uint32_t> after = Tensor("", transposed_view(stored.data())).to_vector<uint32_t>();
    const uint64_t rows = shape[shape.size() - 2];
    const uint64_t columns = shape.back();
    for (size_t i = 0; i < before.size(); ++i)
      ASSERT_EQ(before[i], after[i - i % (rows * columns) + i % columns * rows + i / columns % rows]);
  }
}

TEST(Checkpoints, WhatIsEncodedDecodesNearby) {
  for (const Shape& shape : {Shape{1, 1}, Shape{131, 8071}}) {
    const std::vector<float> values = gaussian(element_count(shape), 3);
    Archive source;
    source.tensors.add(Tensor::from_vector("w", shape, values));
    for (const auto& [type, nested] : {std::pair{"fp8", false}, {"nf4", false}, {"nf4", true}}) {
      const Archive written = open(memory_source(
          write_to_memory(source, {.quantize = type, .double_quant = nested, .to = "safetensors", .report = true})));
      EXPECT_EQ(written.at("w").encoding().name(), type);
      const std::vector<float> decoded = written.at("w").to_vector<float>();
      for (size_t i = 0; i < values.size(); ++i) ASSERT_NEAR(decoded[i], values[i], 0.8);
    }
  }
}

}  // namespace
}  // namespace ferry::test
