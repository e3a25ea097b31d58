#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "encodings/plain.h"
#include "kernels/minifloat.h"
#include "support.h"

namespace ferry::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A reference for a narrow float format, which rounds by searching a sorted list of all its magnitudes.
class Definition {
 public:
  Definition(DType type, const Minifloat& layout) : dtype(type), format(layout) {
    const uint32_t one = 1U << format.mantissa_bits;
    for (uint32_t code = 0; code <= format.largest() + 1; ++code) {  // The extra entry is where overflow begins.
      const int exponent = std::max(static_cast<int>(code / one), 1) - format.bias - format.mantissa_bits;
      magnitudes.push_back(std::ldexp(code % one + (code >= one ? one : 0), exponent));
    }
  }

  double decode(uint32_t code) const {
    const uint32_t magnitude = code % format.sign();
    const double sign = code >= format.sign() ? -1 : 1;
    if (format.specials == Specials::kIeee && magnitude == format.top_exponent()) return sign * kInfinity;
    const bool nan = magnitude > format.largest() || (format.specials == Specials::kFnuz && code == format.sign());
    return nan ? std::nan("") : sign * magnitudes[magnitude];
  }

  // Returns the nearest code. The value must not be NaN.
  uint32_t encode(double value, uint64_t& overflows) const {
    const double size = std::abs(value);
    auto code = static_cast<uint32_t>(std::upper_bound(magnitudes.begin(), magnitudes.end() - 1, size) -
                                      magnitudes.begin() - 1);
    const double middle = (magnitudes[code] + magnitudes[code + 1]) / 2;
    if (size > middle || (size == middle && code % 2 == 1)) ++code;
    const bool ieee = format.specials == Specials::kIeee;
    if (code > format.largest() && (!ieee || size != kInfinity)) ++overflows;
    if (!ieee) code = std::min(code, format.largest());
    return std::signbit(value) && (code != 0 || format.specials != Specials::kFnuz) ? code | format.sign() : code;
  }

  DType dtype;
  Minifloat format;
  std::vector<double> magnitudes;
};

const std::vector<Definition>& definitions() {
  using enum DType;
  static const std::vector<Definition> all = {{kF16, kHalf},    {kBF16, kBfloat16},       {kF8E4M3, kE4M3},
                                              {kF8E5M2, kE5M2}, {kF8E4M3Fnuz, kE4M3Fnuz}, {kF8E5M2Fnuz, kE5M2Fnuz}};
  return all;
}

uint32_t code_at(const Bytes& bytes, size_t index, size_t width) {
  return static_cast<uint32_t>(bytes[index * width]) |
         (width == 2 ? static_cast<uint32_t>(bytes[index * 2 + 1]) << 8 : 0);
}

// Returns a tensor that holds every bit pattern of an encoding of one or two bytes.
Tensor every_code(Encoding encoding) {
  std::vector<std::byte> bytes;
  for (uint32_t code = 0; code < 1U << (8 * encoding.block_bytes()); ++code) {
    for (uint32_t i = 0; i < encoding.block_bytes(); ++i) bytes.push_back(static_cast<std::byte>(code >> (8 * i)));
  }
  const Shape shape = {bytes.size() / encoding.block_bytes() * encoding.block_values()};
  return {"codes", encoding, shape, memory_source(std::move(bytes))};
}

// Checks the rounding of each value of the format, each midpoint, and the two numbers next to each midpoint.
template <class T>
void check_rounding(const Definition& definition) {
  std::vector<T> inputs = {std::numeric_limits<T>::infinity(), std::numeric_limits<T>::max(),
                           std::numeric_limits<T>::denorm_min()};
  for (size_t i = 0; i + 1 < definition.magnitudes.size(); ++i) {
    const auto middle = static_cast<T>((definition.magnitudes[i] + definition.magnitudes[i + 1]) / 2);
    for (const T input : {static_cast<T>(definition.magnitudes[i]), std::nextafter(middle, T{0}), middle,
                          std::nextafter(middle, inputs[0])}) {
      inputs.insert(inputs.end(), {input, -input});
    }
  }
  const Encoding encoding = definition.dtype;
  Bytes bytes(encoding.nbytes(inputs.size()));
  const uint64_t overflows = Tensor::from_vector("x", {inputs.size()}, inputs).read(encoding, bytes);
  uint64_t expected_overflows = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    ASSERT_EQ(code_at(bytes, i, encoding.block_bytes()), definition.encode(inputs[i], expected_overflows))
        << encoding.name() << " of " << inputs[i];
  }
  EXPECT_EQ(overflows, expected_overflows) << encoding.name();
}

using Casts = OnEveryTarget;
INSTANTIATE_ON_EVERY_TARGET(Casts);

TEST_P(Casts, WidenEveryCodeExactly) {
  for (const Definition& definition : definitions()) {
    const auto values = every_code(definition.dtype).to_vector<float>();
    for (uint32_t code = 0; code < values.size(); ++code) {
      const auto expected = static_cast<float>(definition.decode(code));
      if (std::isnan(expected) && std::isnan(values[code])) continue;
      ASSERT_EQ(std::bit_cast<uint32_t>(values[code]), std::bit_cast<uint32_t>(expected))
          << dtype_name(definition.dtype) << " " << code;
    }
  }
}

TEST_P(Casts, RoundF32ToNearestEven) {
  for (const Definition& definition : definitions()) check_rounding<float>(definition);
}

TEST_P(Casts, RoundF64Once) {
  for (const Definition& definition : definitions()) check_rounding<double>(definition);
}

TEST_P(Casts, KeepNaNsAndGiveTheSameBytesAsThePlainestTarget) {
  const Bytes bytes = random_bytes(4 * 50'001, 5);
  const Tensor floats = Tensor::from_bytes("x", DType::kF32, {bytes.size() / 4}, bytes);
  const auto inputs = floats.to_vector<float>();
  for (const Definition& definition : definitions()) {
    set_simd_target(GetParam());
    const Bytes narrowed = read_as(floats, definition.dtype);
    const Bytes widened = read_as(every_code(definition.dtype), DType::kF32);
    for (size_t i = 0; i < inputs.size(); ++i) {
      ASSERT_EQ(std::isnan(definition.decode(code_at(narrowed, i, narrowed.size() / inputs.size()))),
                std::isnan(inputs[i]));
    }
    set_simd_target(simd_targets().back());
    EXPECT_TRUE(narrowed == read_as(floats, definition.dtype));
    EXPECT_TRUE(widened == read_as(every_code(definition.dtype), DType::kF32));
  }
}

TEST(ScalarHalf, AgreesWithTheDefinition) {
  const Definition& half = definitions()[0];
  for (uint16_t code = 0; code <= 0x7C00; ++code) {
    ASSERT_EQ(half_to_float(code), half.decode(code));
    ASSERT_EQ(half_to_float(code | 0x8000), -half.decode(code));
  }
}

TEST(Widenings, LoseNothing) {
  for (const EncodingSpec& spec : plain_encodings()) {
    if (spec.block_bytes > 2) continue;
    const Tensor narrow = every_code(spec);
    for (const DType wider : exact_widenings(spec.dtype)) {
      const auto before = narrow.to_vector<double>();
      const auto after =
          Tensor("wide", wider, narrow.shape(), memory_source(read_as(narrow, wider))).to_vector<double>();
      for (size_t i = 0; i < before.size(); ++i) {
        ASSERT_TRUE(before[i] == after[i] || (std::isnan(before[i]) && std::isnan(after[i]))) << spec.name << " " << i;
      }
    }
  }
}

template <class To, class From>
To cast(From value) {
  return Tensor::from_vector<From>("x", {}, {value}).template to_vector<To>()[0];
}

TEST(IntegerCasts, AreRangeChecked) {
  EXPECT_EQ(cast<int8_t>(int64_t{-128}), -128);
  EXPECT_EQ(cast<uint8_t>(2.5), 2);
  EXPECT_EQ(cast<int64_t>(-0x1p63), std::numeric_limits<int64_t>::min());
  EXPECT_THROW(cast<int8_t>(128), Error);
  EXPECT_THROW(cast<uint64_t>(-1), Error);
  EXPECT_THROW(cast<uint8_t>(255.5F), Error);
  EXPECT_THROW(cast<int64_t>(0x1p63), Error);
  EXPECT_THROW(cast<int32_t>(std::nan("")), Error);
}

TEST(IntegerCasts, RoundOnce) {
  // The magnitude exceeds the midpoint of two bf16 values only by a bit that f64 would drop.
  const auto tensor = Tensor::from_vector<int64_t>("x", {2}, {(int64_t{257} << 53) + 1, -(int64_t{257} << 53) - 1});
  const Tensor rounded("y", DType::kBF16, {2}, memory_source(read_as(tensor, DType::kBF16)));
  EXPECT_EQ(rounded.to_vector<int64_t>(), (std::vector{int64_t{258} << 53, -(int64_t{258} << 53)}));
}

TEST(ComplexCasts, ConvertEachPartAndNothingElse) {
  EXPECT_EQ(cast<std::complex<float>>(std::complex(0.1, -2.0)), std::complex(0.1F, -2.0F));
  EXPECT_THROW(cast<float>(std::complex(1.0F, 2.0F)), UnsupportedError);
}

TEST(DTypeNames, TakeTheUsualSpellings) {
  using enum DType;
  for (const EncodingSpec& spec : plain_encodings()) EXPECT_EQ(parse_dtype(dtype_name(spec.dtype)), spec.dtype);
  for (const auto& [name, dtype] : std::vector<std::pair<std::string, DType>>{{"float16", kF16},
                                                                              {"FP16", kF16},
                                                                              {"half", kF16},
                                                                              {"BF16", kBF16},
                                                                              {"torch.bfloat16", kBF16},
                                                                              {"fp32", kF32},
                                                                              {"double", kF64},
                                                                              {"uint8", kU8},
                                                                              {"Int64", kI64},
                                                                              {"complex128", kC128},
                                                                              {"float8_e4m3fn", kF8E4M3},
                                                                              {"fp8_e5m2", kF8E5M2},
                                                                              {"float8_e4m3fnuz", kF8E4M3Fnuz},
                                                                              {"float8_e8m0fnu", kF8E8M0}}) {
    EXPECT_EQ(parse_dtype(name), dtype) << name;
  }
  for (const char* name : {"", "f", "f17", "q4_k"}) EXPECT_THROW(parse_dtype(name), std::invalid_argument) << name;
  EXPECT_EQ(Encoding::parse("Q4_K").block_bytes(), 144U);
}

}  // namespace
}  // namespace ferry::test
