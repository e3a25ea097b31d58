// The bridge, against Core ML on Apple's systems and against the stand-in elsewhere.
#import <CoreML/CoreML.h>
#include <gtest/gtest.h>
#include <tensorferry/coreml.h>
#include <tensorferry/error.h>
#include <tensorferry/quantize.h>

#include <numeric>

namespace ferry::test {
namespace {

NSArray<NSNumber*>* numbers(std::initializer_list<int> values) {
  NSMutableArray<NSNumber*>* array = [NSMutableArray array];
  for (const int value : values) [array addObject:[NSNumber numberWithInt:value]];
  return array;
}

std::vector<double> counting(size_t size) {
  std::vector<double> values(size);
  std::iota(values.begin(), values.end(), 1);
  return values;
}

Array matrix(DType dtype, uint64_t rows = 3, uint64_t columns = 5) {
  return read(Tensor::from_vector("w", {rows, columns}, counting(rows * columns)), dtype);
}

// By Core ML's own subscripts.
std::vector<double> elements(MLMultiArray* array) {
  std::vector<double> values;
  for (int row = 0; row < [[[array shape] objectAtIndex:0] intValue]; ++row) {
    for (int column = 0; column < [[[array shape] objectAtIndex:1] intValue]; ++column)
      values.push_back([[array objectForKeyedSubscript:numbers({row, column})] doubleValue]);
  }
  return values;
}

class Bridge : public testing::Test {
 protected:
  void SetUp() override { pool_ = [NSAutoreleasePool new]; }
  void TearDown() override { [pool_ drain]; }

 private:
  NSAutoreleasePool* pool_ = nil;
};

constexpr std::pair<DType, MLMultiArrayDataType> kTypes[] = {{DType::kF16, MLMultiArrayDataTypeFloat16},
                                                             {DType::kF32, MLMultiArrayDataTypeFloat32},
                                                             {DType::kF64, MLMultiArrayDataTypeDouble},
                                                             {DType::kI32, MLMultiArrayDataTypeInt32}};

TEST_F(Bridge, SharesMemoryBothWays) {
  for (const auto& [dtype, type] : kTypes) {
    const Array original = matrix(dtype);
    MLMultiArray* array = to_ml_multi_array(original.as_tensor("w"));
    EXPECT_EQ([array dataType], type);
    EXPECT_EQ(elements(array), counting(15));
    const std::byte* lent = nullptr;
    with_ml_multi_array(array, [&](const Array& back) { lent = back.data(); });
    EXPECT_EQ(lent, original.data());
    const Tensor tensor = from_ml_multi_array("w", array);
    EXPECT_EQ(tensor.dtype(), dtype);
    EXPECT_EQ(tensor.to_vector<double>(), counting(15));
  }
}

TEST_F(Bridge, KeepsMemoryJustAsLongAsItIsUsed) {
  std::weak_ptr<void> memory;
  std::optional<Tensor> tensor;
  @autoreleasepool {
    const Array original = matrix(DType::kF32);
    memory = original.owner();
    tensor = from_ml_multi_array("w", to_ml_multi_array(original.as_tensor("w")));
  }
  EXPECT_FALSE(memory.expired());
  EXPECT_EQ(tensor->to_vector<double>(), counting(15));
  tensor.reset();
  EXPECT_TRUE(memory.expired());
}

TEST_F(Bridge, HonoursPaddedRows) {
  for (const auto& [dtype, type] : kTypes) {
    MLMultiArray* array = to_ml_multi_array(matrix(dtype, 3, 200).as_tensor("w"), {.row_alignment = 128});
    EXPECT_GT([[[array strides] objectAtIndex:0] intValue], 200);
    EXPECT_EQ(elements(array), counting(600));
    EXPECT_EQ(from_ml_multi_array("w", array).to_vector<double>(), counting(600));
    std::vector<double> dense;
    with_ml_multi_array(array, [&](const Array& back) { dense = back.as_tensor("w").to_vector<double>(); });
    EXPECT_EQ(dense, counting(600));
  }
}

TEST_F(Bridge, ReadsALargeArrayOnSeveralThreads) {
  MLMultiArray* array = to_ml_multi_array(matrix(DType::kF32, 3000, 1001).as_tensor("w"), {.row_alignment = 64});
  EXPECT_TRUE(read(from_ml_multi_array("w", array), {}, {.threads = 4}).as_tensor("w").to_vector<double>() ==
              counting(3003000));
}

TEST_F(Bridge, ConvertsOnTheWay) {
  EXPECT_EQ(elements(to_ml_multi_array(matrix(DType::kBF16).as_tensor("w"))), counting(15));
  EXPECT_EQ([to_ml_multi_array(matrix(DType::kI64).as_tensor("w")) dataType], MLMultiArrayDataTypeInt32);
  EXPECT_THROW(to_ml_multi_array(Tensor::from_vector<int64_t>("ids", {1}, {int64_t{1} << 31})), Error);

  const Encoding q4_0 = Encoding::parse("q4_0");
  const Array blocks = quantize(matrix(DType::kF32, 2, 32).as_tensor("w"), q4_0);
  const Tensor quantized = Tensor::from_bytes("w", q4_0, {2, 32}, blocks.bytes());
  EXPECT_EQ(elements(to_ml_multi_array(quantized)), quantized.to_vector<double>());
}

TEST_F(Bridge, FillsAnArrayOfCoreMlsOwn) {
  NSError* error = nil;
  MLMultiArray* array = [[[MLMultiArray alloc] initWithShape:numbers({3, 5})
                                                    dataType:MLMultiArrayDataTypeFloat16
                                                       error:&error] autorelease];
  const Tensor earlier = from_ml_multi_array("w", array);
  copy_to_ml_multi_array(matrix(DType::kF64).as_tensor("w"), array);
  EXPECT_EQ(elements(array), counting(15));
  EXPECT_EQ(earlier.to_vector<double>(), counting(15));
}

TEST_F(Bridge, ThrowsOnlyOutsideCoreMlsHandlers) {
  MLMultiArray* array = to_ml_multi_array(matrix(DType::kF32).as_tensor("w"));
  EXPECT_THROW(copy_to_ml_multi_array(matrix(DType::kF32, 5, 3).as_tensor("w"), array), std::invalid_argument);
  EXPECT_THROW(with_ml_multi_array(array, [](const Array& /*back*/) { throw Error("the caller's"); }), Error);
  EXPECT_THROW(from_ml_multi_array("w", nil), std::invalid_argument);
}

// Apple does not say whether an array may be empty. The stand-in refuses one.
TEST_F(Bridge, MakesAnEmptyArrayOrSaysThatItCannot) {
  try {
    EXPECT_EQ(from_ml_multi_array("w", to_ml_multi_array(matrix(DType::kF32, 0, 5).as_tensor("w"))).size(), 0U);
  } catch (const DeviceError& error) {
    EXPECT_TRUE(std::string_view(error.what()).starts_with("Core ML refuses tensor \"w\""));
  }
}

}  // namespace
}  // namespace ferry::test
