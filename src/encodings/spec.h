// An encoding is its kernels and one EncodingSpec, listed in registry.cc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "tensorferry/encoding.h"

namespace ferry {

enum class Kind : uint8_t { kBool, kUnsigned, kSigned, kFloat, kComplex, kQuantized, kUnknown };

enum class Fault : uint8_t { kNone, kNotFinite, kScaleOverflow, kOutOfRange };

struct Outcome {
  uint64_t overflows = 0;
  Fault fault = Fault::kNone;  // Any other leaves the output unspecified.
  // Values that became zero for their size alone, and not as the small ones among larger.
  uint64_t underflows = 0;

  void operator+=(const Outcome& next) {
    *this = {overflows + next.overflows, next.fault, underflows + next.underflows};
  }
};

// `count` values, which fill whole blocks or end the tensor. The bytes are aligned as the encoding's scalars; blocks
// need no alignment.
using Decode = void (*)(const std::byte* in, size_t count, float* out);
using Encode = Outcome (*)(const float* in, size_t count, std::byte* out);

// Whole rows, and how much each column matters: finite numbers that are not negative.
struct WeightedRows {
  const float* values;
  size_t count;
  size_t columns;
  const float* importance;
};
using EncodeWeighted = Outcome (*)(const WeightedRows& rows, std::byte* out);

// `count` numbers of `width` bytes at `offset` in each block, which a big-endian file stores reversed.
struct WideField {
  uint16_t offset = 0;
  uint8_t width = 0;
  uint8_t count = 0;
};

struct EncodingSpec {
  std::string_view name;
  Kind kind = Kind::kQuantized;
  DType dtype = DType::kF32;
  uint32_t block_values = 1;
  uint32_t block_bytes = 0;
  // If not 0, the blocks run across rows, and a tensor's last one is cut short: it has these first bytes, and then just
  // the codes of its values.
  uint32_t head_bytes = 0;
  // If not 0, the largest magnitude that it stores. Larger values need a scale for their whole tensor.
  float largest = 0;
  // If so, it has no infinity, and a value that overflows becomes its largest.
  bool saturates = false;
  // If so, it only names a way of storing a tensor in several parts. Its values come as f32, and it has no bytes.
  bool folded = false;
  WideField wide_fields[2] = {};
  // Null where f32 is not the way (integers, f64, complex), or where there is no kernel.
  Decode decode = nullptr;
  Encode encode = nullptr;
  // Null where an importance matrix makes no difference.
  EncodeWeighted encode_weighted = nullptr;
};

inline bool is_floating(Encoding encoding) { return encoding.spec().kind == Kind::kFloat || encoding.is_quantized(); }

inline bool is_complex(Encoding encoding) { return encoding.spec().kind == Kind::kComplex; }
// That of the two parts of a complex number. Any other stays.
inline DType real_dtype(DType dtype) {
  return dtype == DType::kC64 ? DType::kF32 : dtype == DType::kC128 ? DType::kF64 : dtype;
}
inline bool is_folded(Encoding encoding) { return encoding.spec().folded; }
inline bool spans_rows(Encoding encoding) { return encoding.spec().head_bytes != 0; }

// The most values that `nbytes` bytes hold. Empty if no count takes exactly so many.
std::optional<uint64_t> values_in_bytes(Encoding encoding, uint64_t nbytes);

// Every plain dtype in the order of DType, then every quantized encoding.
std::span<const Encoding> all_encodings();

// As Encoding::parse, but empty if there is none.
std::optional<Encoding> find_encoding(std::string_view name);

// Stands for a type that a file names and we do not know. Its tensors have no size, and cannot be read.
extern const EncodingSpec kUnknownEncoding;

// Turns whole blocks from big-endian to little-endian, or back.
void swap_byte_order(Encoding encoding, std::span<std::byte> blocks);

}  // namespace ferry
