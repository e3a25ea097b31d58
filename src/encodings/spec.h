// Declares EncodingSpec, which describes one encoding and points to its kernels. registry.cc lists the specs.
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
  Fault fault = Fault::kNone;  // Unless this is kNone, the output is unspecified.
  // Counts nonzero values that became zero because they are below the encoding's smallest magnitude. It does not count
  // values that were rounded to zero because larger values in their block made its scale coarse.
  uint64_t underflows = 0;
  // Counts the blocks that a fault of ggml's own encoder, whose bytes are reproduced, has damaged. See ggml_grid.cc.
  uint64_t damaged_blocks = 0;

  void operator+=(const Outcome& next) {
    *this = {overflows + next.overflows, next.fault, underflows + next.underflows,
             damaged_blocks + next.damaged_blocks};
  }
};

// These convert `count` values, which must fill whole blocks or end the tensor. A plain dtype's bytes must be aligned
// for its scalar type; quantized blocks need no alignment.
using Decode = void (*)(const std::byte* in, size_t count, float* out);
using Encode = Outcome (*)(const float* in, size_t count, std::byte* out);

// The input of an encoder that uses an importance matrix. `values` holds `count` rows of `columns` values. `importance`
// has one entry for each column, which must be finite and not negative.
struct WeightedRows {
  const float* values;
  size_t count;
  size_t columns;
  const float* importance;
};
using EncodeWeighted = Outcome (*)(const WeightedRows& rows, std::byte* out);

// Describes `count` numbers of `width` bytes at `offset` in each block, which a big-endian file stores byte-swapped.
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
  // If this is not 0, blocks run across rows, and a tensor's last block may be short: it has a header of this many
  // bytes, followed by only the codes that it needs.
  uint32_t head_bytes = 0;
  // If not 0, this is the largest magnitude that the encoding stores. Larger values need a scale for the whole tensor.
  float largest = 0;
  // Whether the encoding lacks infinity, so that a value that overflows becomes the largest finite value.
  bool saturates = false;
  // Whether this spec only names a scheme that stores a weight as several tensors, such as codes and scales (see
  // folded.h). Such a weight is always read as f32.
  bool folded = false;
  WideField wide_fields[2] = {};
  // These are null for types that do not convert through f32 (integers, f64, complex), and where there is no kernel.
  Decode decode = nullptr;
  Encode encode = nullptr;
  // This is null where an importance matrix makes no difference.
  EncodeWeighted encode_weighted = nullptr;
};

// Whether values can be given this encoding only with an importance matrix.
inline bool needs_importance(Encoding encoding) {
  return encoding.spec().encode == nullptr && encoding.spec().encode_weighted != nullptr;
}

inline bool is_floating(Encoding encoding) { return encoding.spec().kind == Kind::kFloat || encoding.is_quantized(); }

inline bool is_complex(Encoding encoding) { return encoding.spec().kind == Kind::kComplex; }
// Returns a complex dtype's component type, and any other dtype unchanged.
inline DType real_dtype(DType dtype) {
  return dtype == DType::kC64 ? DType::kF32 : dtype == DType::kC128 ? DType::kF64 : dtype;
}
inline bool is_folded(Encoding encoding) { return encoding.spec().folded; }
inline bool spans_rows(Encoding encoding) { return encoding.spec().head_bytes != 0; }

// Returns the most values that take exactly `nbytes` bytes, or nothing if no count of values does.
std::optional<uint64_t> values_in_bytes(Encoding encoding, uint64_t nbytes);

// Returns every plain dtype in the order of DType, and then every quantized encoding.
std::span<const Encoding> all_encodings();

// Works like Encoding::parse, but returns nothing for an unknown name.
std::optional<Encoding> find_encoding(std::string_view name);

// Stands for a type that a file names and tensorferry does not know. Its tensors have no size, and cannot be read.
extern const EncodingSpec kUnknownEncoding;

// Turns whole blocks from big-endian to little-endian, or back.
void swap_byte_order(Encoding encoding, std::span<std::byte> blocks);

}  // namespace ferry
