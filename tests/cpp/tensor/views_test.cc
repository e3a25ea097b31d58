#include <numeric>

#include "support.h"
#include "tensor/geometry.h"
#include "tensor/strided.h"

namespace ferry::test {
namespace {

// Returns the elements that `ranges` pick from `values`, a row-major array of `shape`.
std::vector<float> pick(const std::vector<float>& values, const Shape& shape, const std::vector<Range>& ranges) {
  std::vector<uint64_t> positions = {0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<uint64_t> next;
    for (const uint64_t outer : positions) {
      for (uint64_t i = 0; i < ranges[axis].count; ++i) {
        next.push_back(outer * shape[axis] + ranges[axis].start + i * static_cast<uint64_t>(ranges[axis].step));
      }
    }
    positions = std::move(next);
  }
  std::vector<float> picked(positions.size());
  for (size_t i = 0; i < picked.size(); ++i) picked[i] = values[positions[i]];
  return picked;
}

std::vector<Range> random_ranges(std::mt19937& random, const Shape& shape) {
  constexpr int64_t kSteps[] = {1, 1, 1, 2, 7, -1, -3};
  std::vector<Range> ranges;
  for (const uint64_t size : shape) {
    const uint64_t unit = size % 32 == 0 && random() % 2 == 0 ? 32 : 1;
    const uint64_t start = random() % size / unit * unit;
    const int64_t step = kSteps[random() % std::size(kSteps)];
    const uint64_t most = (step > 0 ? size - 1 - start : start) / static_cast<uint64_t>(std::abs(step)) + 1;
    ranges.push_back(random() % 3 == 0 ? Range{0, size} : Range{start, (1 + random() % most) / unit * unit, step});
  }
  return ranges;
}

// Returns the same tensor in each kind of storage.
std::vector<Tensor> every_storage(const Shape& shape) {
  const Tensor plain = Tensor::from_vector("w", shape, gaussian(element_count(shape), 1));
  Archive archive;
  archive.tensors.add(plain);
  const auto extent = plain_extent(memory_source(stored_bytes(plain)));
  return {
      plain,
      {"w", strided_data(shape, DType::kF32, {extent, 0, column_major_strides(shape)})},
      open(memory_source(write_to_memory(archive, {.quantize = "Q8_0", .to = "gguf"}))).at("w"),
      open(memory_source(write_to_memory(archive, {.to = "npz", .compress = true}))).at("w"),
  };
}

TEST(Slices, GiveTheElementsPickedFromAnyStorage) {
  std::mt19937 random(1);
  for (const Shape& shape : {Shape{5, 6, 96}, Shape{700, 512}}) {
    for (const Tensor& tensor : every_storage(shape)) {
      const std::vector<float> all = tensor.to_vector<float>();
      for (int trial = 0; trial < (all.size() < 10'000 ? 100 : 10); ++trial) {
        const std::vector<Range> ranges = random_ranges(random, shape);
        const Tensor part = tensor.slice(ranges);
        const std::vector<float> expected = pick(all, shape, ranges);
        const Array array = read(part, {}, {.threads = 3});
        ASSERT_TRUE(std::ranges::equal(array.values<float>(), expected)) << "trial " << trial;
        if (part.size() == 0) continue;

        const Shape turned(part.shape().rbegin(), part.shape().rend());
        const std::vector<Range> again = random_ranges(random, turned);
        ASSERT_TRUE(part.reshape(turned).slice(again).to_vector<float>() == pick(expected, turned, again))
            << "trial " << trial;
      }
    }
  }
}

TEST(Slices, KeepWholeBlocksAndRefuseBadRanges) {
  const Tensor blocks = every_storage({4, 96})[2];
  EXPECT_EQ(blocks.slice({{3, 2, -2}, {32, 64}}).encoding().name(), "q8_0");
  EXPECT_EQ(blocks.slice({{0, 4}, {1, 32}}).encoding().name(), "f32");
  EXPECT_THROW(blocks.slice({{1, 4}}), std::invalid_argument);
  EXPECT_THROW(blocks.slice({{1, 3, -1}}), std::invalid_argument);
  EXPECT_THROW(blocks.slice({{0, 1}, {0, 1}, {0, 1}}), std::invalid_argument);
  EXPECT_THROW(blocks.reshape({4, 64}), std::invalid_argument);
}

TEST(Strides, MayOverlapRepeatOrLeaveGaps) {
  std::vector<int32_t> values(3'000'000);
  std::iota(values.begin(), values.end(), 0);
  const auto extent = plain_extent(memory_source(std::as_bytes(std::span(values))));
  const Shape shape = {30, 900};
  for (const Shape& strides :
       {Shape{0, 1}, Shape{1, 0}, Shape{1, 1}, Shape{90'000, 100}, Shape{3, 3000}, Shape{1000, 1}}) {
    std::vector<int32_t> expected;
    for (uint64_t i = 0; i < element_count(shape); ++i)
      expected.push_back(values[5 + i / 900 * strides[0] + i % 900 * strides[1]]);
    EXPECT_TRUE(Tensor("t", strided_data(shape, DType::kI32, {extent, 20, strides})).to_vector<int32_t>() == expected);
  }
  EXPECT_EQ(Tensor::from_strided("t", DType::kI32, {2, 2}, &values[10], {-4, 12}).to_vector<int32_t>(),
            (std::vector{10, 13, 9, 12}));
}

}  // namespace
}  // namespace ferry::test
