// Compares the views and the kernel that translate whole models with plain loops.
#include "kernels/low_rank.h"
#include "support.h"
#include "tensor/low_rank.h"
#include "tensor/rearranged.h"
#include "tensor/strided.h"

namespace ferry::test {
namespace {

Tensor random_matrix(const Shape& shape, uint64_t seed) {
  return Tensor::from_vector("w", shape, gaussian(element_count(shape), seed));
}

std::vector<Tensor> every_random_storage(const Shape& shape, uint64_t seed) {
  const Tensor plain = random_matrix(shape, seed);
  Archive archive;
  archive.tensors.add(plain);
  const auto extent = plain_extent(memory_source(stored_bytes(plain)));
  return {plain,
          {"w", strided_data(shape, DType::kF32, {extent, 0, column_major_strides(shape)})},
          open(memory_source(write_to_memory(archive, {.dtype = DType::kBF16, .to = "safetensors"}))).at("w"),
          open(memory_source(write_to_memory(archive, {.quantize = "Q8_0", .to = "gguf"}))).at("w"),
          open(memory_source(write_to_memory(archive, {.quantize = "nf4", .pure = true, .to = "safetensors"}))).at("w"),
          open(memory_source(write_to_memory(archive, {.to = "npz", .compress = true}))).at("w")};
}

// Checks the values through the engine, whose threads read in any order, and in a part that starts inside a row.
void expect_values(const Tensor& tensor, const std::vector<float>& expected) {
  Archive archive;
  archive.tensors.add(tensor.renamed("w"));
  const Archive written =
      open(memory_source(write_to_memory(archive, {.dtype = DType::kF32, .to = "gguf", .threads = 3})));
  EXPECT_TRUE(written.at("w").to_vector<float>() == expected) << tensor.encoding().name();
  const std::vector<float> part = tensor.reshape({tensor.size()}).slice({{1001, 777}}).to_vector<float>();
  EXPECT_TRUE(std::equal(part.begin(), part.end(), expected.begin() + 1001));
}

TEST(RearrangedViews, TransposeRowsWithinGroups) {
  constexpr uint64_t kColumns = 1216;  // With this width, pieces end inside rows.
  for (const Tensor& tensor : every_random_storage({240, kColumns}, 1)) {
    const std::vector<float> values = tensor.to_vector<float>();
    for (const auto& [outer, inner] : {std::pair<uint64_t, uint64_t>(2, 12), {60, 2}}) {
      std::vector<float> expected;
      for (uint64_t group = 0; group < 240; group += outer * inner) {
        for (uint64_t i = 0; i < outer * inner; ++i) {
          const float* row = &values[(group + i % outer * inner + i / outer) * kColumns];
          expected.insert(expected.end(), row, row + kColumns);
        }
      }
      const Tensor moved = regrouped(tensor, 0, outer, inner);
      EXPECT_EQ(moved.encoding(), tensor.encoding());
      expect_values(moved, expected);
      expect_values(regrouped(moved, 0, inner, outer), values);
    }
  }
}

TEST(RearrangedViews, InterleavePartsOfAnyEncodings) {
  const Shape shape = {120, 1216};
  const std::vector<Tensor> firsts = every_random_storage(shape, 1);
  const std::vector<Tensor> seconds = every_random_storage(shape, 2);
  for (size_t i = 0; i < 2 * firsts.size(); ++i) {
    const std::vector<Tensor> parts = {firsts[i / 2], seconds[(i + 1) / 2 % seconds.size()]};
    const std::vector<float> values[] = {parts[0].to_vector<float>(), parts[1].to_vector<float>()};
    for (const uint64_t run : {8 * shape[1], element_count(shape)}) {
      std::vector<float> expected;
      for (uint64_t first = 0; first < element_count(shape); first += run) {
        for (const std::vector<float>& part : values) expected.insert(expected.end(), &part[first], &part[first] + run);
      }
      expect_values(interleaved("w", parts, run, {2 * shape[0], shape[1]}), expected);
    }
  }
}

std::vector<float> plain_sum(const LowRank& product, std::vector<float> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    float sum = 0;
    for (size_t k = 0; k < product.rank; ++k)
      sum += product.left[i / product.columns * product.rank + k] *
             product.right[k * product.columns + i % product.columns];
    values[i] += sum * product.scale;
  }
  return values;
}

using LowRankSums = OnEveryTarget;
INSTANTIATE_ON_EVERY_TARGET(LowRankSums);

TEST_P(LowRankSums, AreThoseOfAPlainLoop) {
  std::mt19937 random(1);
  for (uint64_t seed = 0; seed < 60; ++seed) {
    const size_t rows = 1 + random() % 11;
    const size_t rank = 1 + random() % 20;
    const size_t columns = 1 + random() % 140;
    const std::vector<float> left = gaussian(rows * rank, seed);
    const std::vector<float> right = gaussian(rank * columns, seed + 100);
    const LowRank product{left.data(), right.data(), rows, rank, columns, 0.7F};
    std::vector<float> values = gaussian(rows * columns, seed + 200);
    const std::vector<float> expected = plain_sum(product, values);
    add_low_rank(product, values.data());
    ASSERT_TRUE(values == expected) << rows << " x " << rank << " x " << columns;
  }
}

TEST(LowRankViews, AddToAnyStorage) {
  const std::vector<float> left = gaussian(size_t{240} * 5, 3);
  const std::vector<float> right = gaussian(size_t{5} * 1216, 4);
  const LowRankUpdate update{Tensor::from_vector("b", {240, 5}, left), Tensor::from_vector("a", {5, 1216}, right), 2};
  for (const Tensor& base : every_random_storage({240, 1216}, 1)) {
    expect_values({"w", low_rank_view(base, update)},
                  plain_sum({left.data(), right.data(), 240, 5, 1216, 2}, base.to_vector<float>()));
  }
}

}  // namespace
}  // namespace ferry::test
