/// Element types, and the byte layouts in which tensors are stored.
#pragma once

#include <complex>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace ferry {

enum class DType : uint8_t {
  kBool,
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kU64,
  kI64,
  kF16,
  kBF16,
  kF32,
  kF64,
  kC64,     ///< Two f32: real, imaginary.
  kC128,    ///< Two f64.
  kF8E4M3,  ///< The "fn" variant: no infinities, largest value 448.
  kF8E5M2,
  kF8E4M3Fnuz,
  kF8E5M2Fnuz,
  kF8E8M0,  ///< A bare exponent, used for block scales.
  kF6E2M3,
  kF6E3M2,
  kF4E2M1,  ///< Two to a byte, low nibble first.
};

/// Returns "f32", "bf16", "f8_e4m3" and so on.
std::string_view dtype_name(DType dtype);

/// Takes the names that `dtype_name` gives and their usual spellings ("float16", "FP32", "half"), in upper or lower
/// case. Throws std::invalid_argument.
DType parse_dtype(std::string_view name);

/// The DType of a C++ arithmetic or complex type.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr bool kSigned = std::is_signed_v<T>;
    if (sizeof(T) == 1) return kSigned ? DType::kI8 : DType::kU8;
    if (sizeof(T) == 2) return kSigned ? DType::kI16 : DType::kU16;
    if (sizeof(T) == 4) return kSigned ? DType::kI32 : DType::kU32;
    return kSigned ? DType::kI64 : DType::kU64;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::kF32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::kF64;
  } else if constexpr (std::is_same_v<T, std::complex<float>>) {
    return DType::kC64;
  } else {
    static_assert(std::is_same_v<T, std::complex<double>>, "this type has no DType");
    return DType::kC128;
  }
}

struct EncodingSpec;

/// How values are stored: in blocks of `block_values()` values and `block_bytes()` bytes, little-endian.
///
/// A plain dtype is an encoding too, and converts to one implicitly. Encodings are cheap to copy.
class Encoding {
 public:
  Encoding(DType dtype);                                          // NOLINT(google-explicit-constructor)
  constexpr Encoding(const EncodingSpec& spec) : spec_(&spec) {}  // NOLINT(google-explicit-constructor)

  /// Takes a dtype or the name of a block type ("q4_k"), in any case. Throws std::invalid_argument.
  static Encoding parse(std::string_view name);

  std::string_view name() const;
  /// The type of the values. A quantized encoding decodes to f32.
  DType dtype() const;
  bool is_quantized() const;
  uint32_t block_values() const;
  uint32_t block_bytes() const;
  /// Returns the size of that many values, which must fill whole blocks. Only nuq and sbs_i8, whose blocks run across
  /// rows, may end in a short block.
  uint64_t nbytes(uint64_t values) const;

  /// The value of ggml's `enum ggml_type` for this encoding, as a GGUF stores it. It is empty if ggml has no such type.
  std::optional<int> ggml_type() const;

  /// For the library's own use.
  const EncodingSpec& spec() const { return *spec_; }

  friend bool operator==(Encoding a, Encoding b) { return a.spec_ == b.spec_; }

 private:
  const EncodingSpec* spec_;
};

}  // namespace ferry
