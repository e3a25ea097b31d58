#include <algorithm>
#include <numeric>

#include "kernels/reorder.h"
#include "support.h"
#include "tensor/geometry.h"
#include "tensor/strided.h"

namespace ferry::test {
namespace {

// Gathers the elements of `box` one at a time, as a reference.
Bytes scalar_gather(const Bytes& stored, const Box& box, const std::vector<int64_t>& strides, size_t width, bool swap) {
  Bytes out;
  for (uint64_t flat = 0; flat < element_count(box.shape); ++flat) {
    int64_t offset = 0;
    for (uint64_t axis = box.shape.size(), rest = flat; axis-- > 0; rest /= box.shape[axis]) {
      offset += static_cast<int64_t>(box.start[axis] + rest % box.shape[axis]) * strides[axis];
    }
    for (size_t i = 0; i < width; ++i) out.push_back(stored[static_cast<size_t>(offset) + (swap ? width - 1 - i : i)]);
  }
  return out;
}

// Returns the byte strides of an array whose axes, fastest first, are `order`.
std::vector<int64_t> strides_of(const Shape& shape, const std::vector<size_t>& order, size_t width) {
  std::vector<int64_t> strides(shape.size());
  for (const size_t axis : order) {
    strides[axis] = static_cast<int64_t>(width);
    width *= shape[axis];
  }
  return strides;
}

std::vector<size_t> axes_in_order(size_t rank) {
  std::vector<size_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Shape random_shape(std::mt19937& random) {
  Shape shape(random() % 5);
  for (uint64_t& size : shape) size = random() % (shape.size() <= 2 ? 150 : 10);
  return shape;
}

Box random_box(std::mt19937& random, const Shape& shape) {
  Box box = whole_box(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 || random() % 2 == 0) continue;
    box.start[axis] = random() % shape[axis];
    box.shape[axis] = 1 + random() % (shape[axis] - box.start[axis]);
  }
  return box;
}

void check_dense(const Shape& shape, const Box& box, Encoding encoding, bool column_major, bool big_endian) {
  const size_t width = encoding.block_bytes();
  const Bytes stored = random_bytes(encoding.nbytes(element_count(shape)), 1);
  std::vector<size_t> order = axes_in_order(shape.size());
  if (!column_major) std::reverse(order.begin(), order.end());

  const Tensor tensor("t", strided_data(shape, encoding,
                                        {plain_extent(memory_source(stored)), 0,
                                         column_major ? column_major_strides(shape) : Shape(), big_endian}));
  Bytes out(encoding.nbytes(element_count(box.shape)));
  tensor.read(box, encoding, out);
  ASSERT_TRUE(out == scalar_gather(stored, box, strides_of(shape, order, width), width, big_endian))
      << testing::PrintToString(shape);
}

using Reorder = OnEveryTarget;
INSTANTIATE_ON_EVERY_TARGET(Reorder);

TEST_P(Reorder, GathersAnyPermutation) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const Shape shape = random_shape(random);
    const size_t width = size_t{1} << trial % 5;
    std::vector<size_t> order = axes_in_order(shape.size());
    std::shuffle(order.begin(), order.end(), random);
    const auto strides = strides_of(shape, order, width);
    const Bytes stored = random_bytes(element_count(shape) * width, 2);
    Bytes out(stored.size());
    gather(stored.data(), shape, strides, width, out.data());
    ASSERT_TRUE(out == scalar_gather(stored, whole_box(shape), strides, width, false)) << "trial " << trial;
  }
}

TEST_P(Reorder, ReadsAnyBoxInEitherOrderAndByteOrder) {
  constexpr DType kTypes[] = {DType::kU8, DType::kF16, DType::kI32, DType::kF64};
  std::mt19937 random(2);
  for (int trial = 0; trial < 200; ++trial) {
    const Shape shape = random_shape(random);
    check_dense(shape, random_box(random, shape), kTypes[trial % 4], random() % 2 == 0, random() % 2 == 0);
  }
}

TEST(Tensors, LargerThanAPieceAreReadWhole) {
  for (const Shape& shape : {Shape{1100, 701}, Shape{3, 250'001}, Shape{250'001, 3}, Shape{61, 5, 47, 53}}) {
    check_dense(shape, whole_box(shape), DType::kF64, true, false);
    Box box = whole_box(shape);
    box.start.back() = 1;
    box.shape.back() -= 1;
    check_dense(shape, box, DType::kF64, false, false);
  }
}

TEST(Tensors, DecodeABoxOfBlocks) {
  const Encoding q8_0 = Encoding::parse("q8_0");
  const Tensor blocks("w", q8_0, {4, 96},
                      memory_source(read_as(Tensor::from_vector("w", {4, 96}, gaussian(384, 1)), q8_0)));
  const Box box{{1, 32}, {2, 64}};
  Bytes part(2 * 64 * 4 + 1);
  blocks.read(box, DType::kF32, std::span(part).subspan(1));  // Misaligned on purpose.
  part.erase(part.begin());
  EXPECT_TRUE(part == scalar_gather(read_as(blocks, DType::kF32), box, {96 * 4, 4}, 4, false));

  EXPECT_TRUE(contains(message_of<std::invalid_argument>([&] {
                         blocks.read({{1, 1}, {2, 64}}, DType::kF32, part);
                       }),
                       "blocks"));
  EXPECT_TRUE(contains(message_of<std::invalid_argument>([&] {
                         blocks.read({{3, 0}, {2, 64}}, DType::kF32, part);
                       }),
                       "inside"));
  EXPECT_TRUE(contains(message_of<std::invalid_argument>([&] { blocks.read(DType::kF32, part); }), "1536 bytes"));
}

TEST(Tensors, RefuseDataOfTheWrongSize) {
  EXPECT_THROW(Tensor::from_vector<float>("t", {2, 2}, {1, 2, 3}), std::invalid_argument);
  EXPECT_THROW(Tensor::from_vector<float>("t", {2}, {1, 2, 3}), std::invalid_argument);
  EXPECT_THROW(Tensor::from_vector<float>("t", {uint64_t{1} << 62, 4}, {}), std::invalid_argument);
  EXPECT_THROW(read_as(Tensor::from_vector("t", {2, 16}, gaussian(32, 1)), Encoding::parse("q8_0")), UnsupportedError);
}

TEST(Tensors, AddedToACopyOfAListAreNotInTheOriginal) {
  TensorList original;
  original.add(Tensor::from_vector<float>("a", {1}, {1}));
  TensorList copy = original;
  copy.add(Tensor::from_vector<float>("b", {1}, {2}));
  EXPECT_EQ(original.find("b"), nullptr);
  original.add(Tensor::from_vector<float>("c", {1}, {3}));
  EXPECT_EQ(copy.find("c"), nullptr);
  EXPECT_EQ(copy.find("b")->name(), "b");
}

TEST(Tensors, OutliveTheirArchive) {
  const Tensor tensor = [] {
    Archive archive;
    archive.tensors.add(Tensor::from_vector<int16_t>("t", {3}, {1, -2, 3}));
    return open(memory_source(write_to_memory(archive, {.to = "npz", .compress = true}))).at("t");
  }();
  EXPECT_EQ(tensor.to_vector<double>(), (std::vector<double>{1, -2, 3}));
}

}  // namespace
}  // namespace ferry::test
