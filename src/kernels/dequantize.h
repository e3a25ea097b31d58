// Kernels that turn quantized codes, already unpacked to a byte each, into values. Every operation rounds to f32.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferry {

// Converts each code to a float. For two's complement codes, `sign` is the mask of their sign bit, such as 8 for 4-bit
// codes. For unsigned codes it is 0.
void integers_to_floats(const uint8_t* codes, size_t count, int sign, float* out);

// A lookup table of sixteen floats, laid out for byte shuffles: plane k holds byte k of each float.
struct NibbleTable {
  explicit NibbleTable(const float* values);

  alignas(16) uint8_t planes[4][16];
};

// Sets `out[i]` to the table's entry for `codes[i]`, which must be under 16.
void look_up(const uint8_t* codes, size_t count, const NibbleTable& table, float* out);

// kMask keeps the value where the operand is not 0, and gives +0 elsewhere.
enum class Operation : uint8_t { kSubtract, kMultiply, kDivide, kAdd, kMask };

// The second operands of `apply`. Value i takes `values[indexes[i]]`, or `values[(phase + i) / group]` if there are no
// indexes.
struct Operands {
  const float* values;
  uint64_t group = 1;
  uint64_t phase = 0;  // Less than `group`.
  const int32_t* indexes = nullptr;
};

// Combines each of `values`, in place, with its operand.
void apply(Operation operation, const Operands& operands, float* values, size_t count);

// Computes (code - zero) * scale for unsigned codes in one pass. The result is bit-identical to `integers_to_floats`
// followed by two calls of `apply`. `zeros` is indexed in the same way as `scales.values`, and both have `entries`
// values.
void shift_and_scale(const uint8_t* codes, size_t count, const float* zeros, const Operands& scales, size_t entries,
                     float* out);

}  // namespace ferry
