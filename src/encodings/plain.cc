// Defines the EncodingSpec of each plain dtype.
#include "encodings/plain.h"

#include <bit>
#include <cstring>

#include "kernels/minifloat.h"

namespace ferry {
namespace {

using enum DType;

void decode_f32(const std::byte* in, size_t count, float* out) { std::memcpy(out, in, count * sizeof(float)); }

Outcome encode_f32(const float* in, size_t count, std::byte* out) {
  std::memcpy(out, in, count * sizeof(float));
  return {};
}

// An E8M0 code stands for 2^(code - 127), except that 255 is NaN.
void decode_e8m0(const std::byte* in, size_t count, float* out) {
  for (size_t i = 0; i < count; ++i) {
    const auto code = static_cast<uint32_t>(in[i]);
    out[i] = std::bit_cast<float>(code << 23 | (code == 0 || code == 255 ? 1U << 22 : 0));
  }
}

void decode_e2m1(const std::byte* in, size_t count, float* out) {
  static constexpr float kValues[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
  for (size_t i = 0; i < count / 2; ++i) {
    out[2 * i] = kValues[static_cast<size_t>(in[i]) & 15];
    out[2 * i + 1] = kValues[static_cast<size_t>(in[i]) >> 4];
  }
}

constexpr EncodingSpec plain(std::string_view name, DType dtype, Kind kind, uint8_t bytes, Decode decode = nullptr,
                             Encode encode = nullptr) {
  const uint8_t scalars = kind == Kind::kComplex ? 2 : 1;
  const WideField field = bytes == 1 ? WideField{} : WideField{0, static_cast<uint8_t>(bytes / scalars), scalars};
  return {.name = name,
          .kind = kind,
          .dtype = dtype,
          .block_bytes = bytes,
          .wide_fields = {field},
          .decode = decode,
          .encode = encode};
}

template <const Minifloat& Format>
constexpr EncodingSpec minifloat(std::string_view name, DType dtype) {
  EncodingSpec spec = plain(
      name, dtype, Kind::kFloat, Format.sign() == 0x80 ? 1 : 2,
      [](const std::byte* in, size_t count, float* out) { widen(Format, in, count, out); },
      [](const float* in, size_t count, std::byte* out) { return Outcome{narrow(Format, in, count, out)}; });
  spec.saturates = Format.specials != Specials::kIeee;
  return spec;
}

constexpr EncodingSpec kPlain[] = {
    plain("bool", kBool, Kind::kBool, 1),
    plain("u8", kU8, Kind::kUnsigned, 1),
    plain("i8", kI8, Kind::kSigned, 1),
    plain("u16", kU16, Kind::kUnsigned, 2),
    plain("i16", kI16, Kind::kSigned, 2),
    plain("u32", kU32, Kind::kUnsigned, 4),
    plain("i32", kI32, Kind::kSigned, 4),
    plain("u64", kU64, Kind::kUnsigned, 8),
    plain("i64", kI64, Kind::kSigned, 8),
    minifloat<kHalf>("f16", kF16),
    minifloat<kBfloat16>("bf16", kBF16),
    plain("f32", kF32, Kind::kFloat, 4, decode_f32, encode_f32),
    plain("f64", kF64, Kind::kFloat, 8),
    plain("c64", kC64, Kind::kComplex, 8),
    plain("c128", kC128, Kind::kComplex, 16),
    minifloat<kE4M3>("f8_e4m3", kF8E4M3),
    minifloat<kE5M2>("f8_e5m2", kF8E5M2),
    minifloat<kE4M3Fnuz>("f8_e4m3fnuz", kF8E4M3Fnuz),
    minifloat<kE5M2Fnuz>("f8_e5m2fnuz", kF8E5M2Fnuz),
    plain("f8_e8m0", kF8E8M0, Kind::kFloat, 1, decode_e8m0),
    // safetensors does not say how six-bit values are packed, so they are copied but never decoded.
    {.name = "f6_e2m3", .kind = Kind::kFloat, .dtype = kF6E2M3, .block_values = 4, .block_bytes = 3},
    {.name = "f6_e3m2", .kind = Kind::kFloat, .dtype = kF6E3M2, .block_values = 4, .block_bytes = 3},
    {.name = "f4_e2m1",
     .kind = Kind::kFloat,
     .dtype = kF4E2M1,
     .block_values = 2,
     .block_bytes = 1,
     .decode = decode_e2m1},
};

template <DType... Wider>
constexpr DType kList[] = {Wider...};

}  // namespace

std::span<const EncodingSpec> plain_encodings() { return kPlain; }

std::span<const DType> exact_widenings(DType dtype) {
  switch (dtype) {
    case kBool: return kList<kU8, kI8>;
    case kU8: return kList<kU16, kI16>;
    case kI8: return kList<kI16>;
    case kU16: return kList<kU32, kI32>;
    case kI16: return kList<kI32>;
    case kU32: return kList<kU64, kI64>;
    case kI32: return kList<kI64>;
    case kF4E2M1: return kList<kF8E4M3, kF16, kBF16, kF32>;
    case kF8E4M3:
    case kF8E5M2:
    case kF8E4M3Fnuz:
    case kF8E5M2Fnuz: return kList<kF16, kBF16, kF32>;
    case kF8E8M0: return kList<kBF16, kF32>;
    case kF16:
    case kBF16: return kList<kF32>;
    case kF32: return kList<kF64>;
    case kC64: return kList<kC128>;
    default: return {};
  }
}

}  // namespace ferry
