// Tests the marshalling behind the bridge to Core ML. tests/coreml tests the bridge itself.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "devices/coreml/marshal.h"
#include "support.h"

namespace ferry::test {
namespace {

Tensor counting(const Shape& shape) {
  std::vector<float> values(std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies()));
  std::iota(values.begin(), values.end(), 1.0F);
  return Tensor::from_vector("w", shape, std::move(values));
}

Tensor tensor_of(const MultiArray& array) {
  return from_multi_array("w", array.layout, {array.data, array.layout.nbytes()}, array.owner);
}

TEST(MultiArrays, ShareDenseAndPaddedRows) {
  for (const DType dtype : {DType::kF16, DType::kF32, DType::kF64, DType::kI32}) {
    const Array array = read(counting({2, 3, 5}), dtype);
    const MultiArray shared = to_multi_array(array.as_tensor("w"));
    EXPECT_EQ(shared.data, array.data());
    EXPECT_EQ(shared.layout.strides, (Shape{15, 5, 1}));
    EXPECT_EQ(dtype_of_multi_array_code(multi_array_code(dtype)), dtype);

    const MultiArray padded = to_multi_array(array.as_tensor("w"), {.row_alignment = 64});
    EXPECT_TRUE(padded.is_copy);
    EXPECT_EQ(Encoding(dtype).nbytes(padded.layout.strides[1]), 64U);
    EXPECT_TRUE(to_multi_array(tensor_of(padded)).is_copy);
    EXPECT_EQ(to_multi_array(counting({1, 5}), {.row_alignment = 64}).layout.strides[0], 16U);
    const MultiArray again = to_multi_array(tensor_of(padded), {.copy = false});
    EXPECT_EQ(std::pair(again.data, again.layout.strides), std::pair(padded.data, padded.layout.strides));
    EXPECT_EQ(stored_bytes(tensor_of(again)), stored_bytes(array.as_tensor("w")));
    EXPECT_NE(to_multi_array(array.as_tensor("w"), {.copy = true}).data, array.data());
  }
}

TEST(MultiArrays, CopyWhatCoreMlCannotAddress) {
  const std::vector<float> values = counting({64}).to_vector<float>();
  const auto* bytes = reinterpret_cast<const std::byte*>(values.data());
  const std::pair<size_t, std::vector<int64_t>> views[] = {{0, {4, 12}}, {64, {-16, 4}}, {0, {0, 4}},
                                                           {0, {32, 8}}, {1, {16, 4}},   {0, {18, 4}}};
  for (const auto& [offset, strides] : views) {
    const Tensor tensor = Tensor::from_strided("w", DType::kF32, {3, 4}, bytes + offset, strides);
    const MultiArray array = to_multi_array(tensor);
    EXPECT_TRUE(array.is_copy && array.layout.is_dense());
    EXPECT_EQ(stored_bytes(tensor_of(array)), stored_bytes(tensor));
    EXPECT_THROW(to_multi_array(tensor, {.copy = false}), std::invalid_argument);
  }
}

TEST(MultiArrays, ConvertOtherTypes) {
  const Tensor values = counting({4, 32});
  const Array blocks = quantize(values, Encoding::parse("q8_0"));
  for (const Tensor& tensor : {read(values, DType::kBF16).as_tensor("w"),
                               Tensor::from_bytes("w", Encoding::parse("q8_0"), {4, 32}, blocks.bytes())}) {
    EXPECT_EQ(stored_bytes(tensor_of(to_multi_array(tensor, {.row_alignment = 256}))), read_as(tensor, DType::kF32));
    EXPECT_EQ(stored_bytes(tensor_of(to_multi_array(tensor, {.dtype = DType::kF16}))), read_as(tensor, DType::kF16));
  }
  const MultiArray tokens = to_multi_array(Tensor::from_vector<int64_t>("ids", {2}, {-2147483648, 2147483647}));
  EXPECT_EQ(tokens.layout.dtype, DType::kI32);
  EXPECT_EQ(tensor_of(tokens).to_vector<int64_t>(), (std::vector<int64_t>{-2147483648, 2147483647}));
  EXPECT_TRUE(
      contains(message_of<Error>([] { to_multi_array(Tensor::from_vector<int64_t>("ids", {1}, {2147483648})); }),
               "outside the range of i32"));
  EXPECT_THROW(to_multi_array(Tensor::from_vector<std::complex<float>>("z", {1}, {{1, 2}})), UnsupportedError);
  EXPECT_THROW(to_multi_array(values, {.dtype = DType::kBF16}), UnsupportedError);
}

TEST(MultiArrays, GiveScalarsAnAxisAndEmptyArraysAnAddress) {
  const MultiArray scalar = to_multi_array(counting({}));
  EXPECT_EQ(scalar.layout.shape, Shape{1});
  EXPECT_EQ(tensor_of(scalar).to_vector<float>(), std::vector{1.0F});
  for (const Shape& shape : {Shape{0, 3}, Shape{3, 0}}) {
    const MultiArray empty = to_multi_array(counting(shape), {.row_alignment = 64});
    EXPECT_NE(empty.data, nullptr);
    EXPECT_EQ(tensor_of(empty).shape(), shape);
  }
}

TEST(MultiArrays, HonourAnyStridesAndLeaveThePaddingAlone) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    MultiArrayLayout layout{trial % 2 == 0 ? DType::kF32 : DType::kF64, Shape(1 + random() % 4)};
    for (uint64_t& size : layout.shape) size = 1 + random() % 6;
    if (trial < 2) layout.shape = {700, 3, 201};  // This makes several pieces, which end inside rows.
    std::vector<size_t> order(layout.shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (trial % 5 == 4) std::ranges::shuffle(order, random);
    layout.strides.resize(order.size());
    uint64_t stride = 1;
    for (const size_t axis : order) stride = (layout.strides[axis] = stride) * layout.shape[axis] + random() % 3;

    const Tensor tensor = counting(layout.shape);
    const Bytes dense = read_as(tensor, layout.dtype);
    const size_t width = Encoding(layout.dtype).block_bytes();
    Bytes expected(layout.nbytes(), std::byte{0xEE});
    Bytes actual = expected;
    for (uint64_t i = 0; i < tensor.size(); ++i) {
      uint64_t place = 0;
      for (uint64_t axis = order.size(), rest = i; axis-- > 0; rest /= layout.shape[axis])
        place += rest % layout.shape[axis] * layout.strides[axis];
      std::memcpy(&expected[place * width], &dense[i * width], width);
    }
    copy_to_multi_array(tensor, layout, actual);
    ASSERT_TRUE(actual == expected) << trial;

    Bytes back(dense.size());
    copy_from_multi_array(layout, actual, back);
    EXPECT_TRUE(back == dense);
    EXPECT_TRUE(stored_bytes(from_multi_array("w", layout, [&](const UseBytes& use) { use(layout, actual); })) ==
                dense);
  }
}

TEST(MultiArrays, RefuseMemoryThatIsTooShort) {
  const MultiArrayLayout layout{DType::kF32, {2, 3}, {4, 1}};
  Bytes bytes(27);
  EXPECT_THROW(from_multi_array("w", layout, bytes), std::invalid_argument);
  EXPECT_THROW(copy_to_multi_array(counting({2, 3}), layout, bytes), std::invalid_argument);
  bytes.resize(28);
  EXPECT_THROW(copy_to_multi_array(counting({3, 2}), layout, bytes), std::invalid_argument);
  EXPECT_THROW(from_multi_array("w", {DType::kF32, {2, 3}, {~uint64_t{0}, 1}}, bytes), std::invalid_argument);
  EXPECT_THROW(from_multi_array("w", {DType::kF32, {2, 3}, {1}}, bytes), std::invalid_argument);
  EXPECT_THROW(copy_to_multi_array(counting({2, 3}), {DType::kF32, {2, 3}, {2, 1}}, bytes), std::invalid_argument);
  EXPECT_THROW(dtype_of_multi_array_code(0x20008), UnsupportedError);
}

}  // namespace
}  // namespace ferry::test
