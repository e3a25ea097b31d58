// Runs Core ML's decompression under the sanitizers. tests/python and tests/peers compare with NumPy and coremltools.
#include "support.h"

namespace ferry::test {
namespace {

constexpr std::string_view kProgram = R"(program(1.3) { func main<ios18>() {
  tensor<uint1, [2, 3]> mask = const()[val = tensor<uint1, [2, 3]>([[1, 0, 1], [0, 0, 1]])];
  tensor<fp16, [2, 1, 2, 2]> lut = constexpr_blockwise_shift_scale(
      data = tensor<int4, [2, 1, 2, 2]>([1, 2, 3, 4, 5, 6, 7, -8]), scale = tensor<fp16, [2, 1, 1, 1]>([0x1p+0, 0x1p-1]));
  tensor<uint1, [2, 6]> kept, tensor<fp16, [6]> values = constexpr_lut_to_sparse(
      indices_mask = mask, indices_nonzero_data = tensor<uint1, [3]>([1, 0, 1]), lut = lut, vector_axis = int32(1));
  tensor<fp16, [2, 6]> chain = constexpr_sparse_to_dense(mask = kept, nonzero_data = values);
  tensor<fp32, [2, 2]> affine = constexpr_affine_dequantize()[axis = int32(0), scale = tensor<fp32, [2]>([1, 2]),
      quantized_data = tensor<uint8, [2, 2]>([1, 2, 3, 4]), zero_point = uint8(1)];
  tensor<fp16, [3, 3]> palette = constexpr_lut_to_dense()[indices = tensor<uint8, [3]>([228, 27, 2]),
      lut = tensor<fp16, [4]>([5, 6, 7, 8]), shape = tensor<uint32, [2]>([3, 3])];
} -> (); })";

Archive open_text(const std::string& text) { return open(memory_source(std::as_bytes(std::span(text)))); }

TEST(CoreMl, ComputesChainsOfOperations) {
  const Archive model = open_text(std::string(kProgram));
  EXPECT_EQ(model.tensors.size(), 3U);
  EXPECT_EQ(model.at("chain").to_vector<float>(), (std::vector<float>{3, 4, 0, 0, 1, 2, 0, 0, 0, 0, 3.5, -4}));
  EXPECT_EQ(model.at("affine").to_vector<float>(), (std::vector<float>{0, 1, 4, 6}));
  EXPECT_EQ(model.at("palette").to_vector<float>(), (std::vector<float>{5, 6, 7, 8, 8, 7, 6, 5, 7}));

  WeightLoader loader(model);
  EXPECT_EQ(loader.require("palette").encoding, DType::kF32);
  EXPECT_THROW(stored_bytes(model.at("palette")), UnsupportedError);
}

TEST(CoreMl, RefusesOrReadsAnyDamagedProgram) {
  int refused = 0;
  for (size_t at = 0; at < kProgram.size(); ++at) {
    for (const char other : std::string_view("0139-, ](\"")) {
      std::string text(kProgram);
      text[at] = other;
      try {
        const Archive model = open_text(text);
        for (const Tensor& tensor : model.tensors) tensor.to_vector<float>();
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace ferry::test
