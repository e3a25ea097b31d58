// Tests SBS through the C++ interface. tests/python tests the file layouts.
#include <filesystem>

#include "encodings/sbs.h"
#include "support.h"

namespace ferry::test {
namespace {

Archive quantized(const Tensor& tensor, const std::string& type, unsigned threads = 3) {
  Archive input;
  input.tensors.add(tensor);
  return open(memory_source(write_to_memory(input, {.quantize = type, .to = "sbs", .threads = threads})));
}

TEST(Sbs, AnyBoxOfAScaledTensorOrOfBlocksAcrossRowsIsRead) {
  for (const char* type : {"sfp", "nuq", "i8"}) {
    const Tensor tensor = quantized(Tensor::from_vector("w", {37, 301}, gaussian(size_t{37} * 301, 1)), type).at("w");
    EXPECT_EQ(tensor.scale() > 1, tensor.encoding() != kSbsI8);
    const std::vector<float> all = tensor.to_vector<float>();
    EXPECT_EQ(tensor.reshape({301, 37}).to_vector<float>(), all);
    EXPECT_EQ(tensor.reshape({301, 37}).encoding(), tensor.encoding());
    std::mt19937 random(1);
    for (int trial = 0; trial < 100; ++trial) {
      const Shape start{random() % 37, random() % 301};
      const Shape shape{1 + random() % (37 - start[0]), 1 + random() % (301 - start[1])};
      std::vector<float> part(shape[0] * shape[1]);
      tensor.read({start, shape}, DType::kF32, std::as_writable_bytes(std::span(part)));
      for (size_t i = 0; i < part.size(); ++i)
        ASSERT_EQ(part[i], all[(start[0] + i / shape[1]) * 301 + start[1] + i % shape[1]]);
      ASSERT_EQ(tensor.slice({{start[0], shape[0]}, {start[1], shape[1]}}).to_vector<float>(), part);
    }
  }
}

TEST(Sbs, BytesDependOnNeitherThreadsNorStrides) {
  constexpr int64_t kRows = 1201;
  constexpr int64_t kColumns = 999;
  const std::vector<float> values = gaussian(kRows * kColumns, 1);
  const Tensor transposed = Tensor::from_strided("w", DType::kF32, {kRows, kColumns}, values.data(), {4, 4 * kRows});
  const Tensor dense = Tensor::from_vector("w", transposed.shape(), transposed.to_vector<float>());
  for (const char* type : {"sfp", "nuq", "i8"}) {
    const Tensor expected = quantized(dense, type, 1).at("w");
    for (const Tensor& input : {dense, transposed}) {
      const Tensor actual = quantized(input, type).at("w");
      EXPECT_EQ(actual.scale(), expected.scale());
      EXPECT_TRUE(stored_bytes(actual) == stored_bytes(expected)) << type;
    }
  }
}

TEST(Sbs, TheLoaderTellsTheScaleOfStoredBlocksAndAppliesItToOthers) {
  WeightLoader loader(quantized(Tensor::from_vector<float>("w", {1, 2}, {7.5F, -1}), "sfp"));
  const Weight stored = loader.require("w");
  const Weight decoded = loader.require("w", {.as = DType::kF32});
  const Weights weights = loader.load();
  EXPECT_EQ(stored.scale, 4);
  EXPECT_EQ(*static_cast<const uint8_t*>(weights.data(stored)), 127);
  EXPECT_EQ(decoded.scale, 1);
  EXPECT_EQ(*static_cast<const float*>(weights.data(decoded)), 7.5F);
}

TEST(Sbs, EveryBuiltInConfigSurvivesEachLayoutAndMetadata) {
  const std::string path = testing::TempDir() + "tensorferry_config.sbs";
  sbs::Writer writer(sbs::CompressorMode::kWithToc);
  writer.insert_sfp(Tensor::from_vector<float>("w", {2}, {1, -0.5F}));
  for (uint32_t id = 1; id <= 18; ++id) {
    sbs::ModelConfig config = sbs::model_config(static_cast<sbs::Model>(id));
    config.weight = sbs::Type::kSFP;
    EXPECT_EQ(sbs::config_from_metadata(sbs::to_metadata(config)), config);
    writer.write_with_config(path, config);
    EXPECT_EQ(sbs::config_from_metadata(open(path).metadata), config) << id;
    writer.write_with_config(path, config, sbs::FileLayout::kLegacy);
    config.scale_base_names.clear();
    EXPECT_EQ(sbs::config_from_metadata(open(path).metadata), config) << id;
  }
  std::filesystem::remove(path);
}

TEST(Sbs, AStreamingWriterGivesWhatAConversionDoesAndForgetsAFailedTensor) {
  const std::string path = testing::TempDir() + "tensorferry_streamed.sbs";
  std::vector<float> spoiled = gaussian(1 << 20, 2);
  spoiled.back() = std::nanf("");
  Archive input;
  input.tensors.add(Tensor::from_vector("w", {3, 111}, gaussian(333, 1)));
  sbs::Writer writer(path);
  EXPECT_THROW(writer.insert(Tensor::from_vector("w", {spoiled.size()}, spoiled), sbs::Type::kI8), Error);
  writer.insert(input.at("w"), sbs::Type::kNUQ);
  EXPECT_FALSE(std::filesystem::exists(path));
  writer.finish();
  EXPECT_THROW(writer.finish(), std::invalid_argument);

  const auto file = file_source(path);
  Bytes bytes(file->size());
  file->read(0, bytes);
  EXPECT_TRUE(bytes == write_to_memory(input, {.quantize = "nuq", .to = "sbs"}));
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace ferry::test
