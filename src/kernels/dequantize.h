// The steps from codes, a byte each, to values. Every step rounds to f32.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferry {

// `sign` is the bit that makes a code negative, in two's complement, or 0 if none does.
void integers_to_floats(const uint8_t* codes, size_t count, int sign, float* out);

// Sixteen floats, parted into their first bytes, their second, and so on.
struct NibbleTable {
  explicit NibbleTable(const float* values);

  alignas(16) uint8_t planes[4][16];
};

// The codes are under 16.
void look_up(const uint8_t* codes, size_t count, const NibbleTable& table, float* out);

// kMask keeps the value where the operand is not 0, and gives +0 elsewhere.
enum class Operation : uint8_t { kSubtract, kMultiply, kDivide, kAdd, kMask };

// Which operand goes with value i: that at `indexes[i]`, or without those, at `(phase + i) / group`.
struct Operands {
  const float* values;
  uint64_t group = 1;
  uint64_t phase = 0;  // Less than `group`.
  const int32_t* indexes = nullptr;
};

void apply(Operation operation, const Operands& operands, float* values, size_t count);

// (code - zero) * scale for unsigned codes, as the three steps give it, but faster. `zeros` is indexed as `scales` is,
// and both have `entries`.
void shift_and_scale(const uint8_t* codes, size_t count, const float* zeros, const Operands& scales, size_t entries,
                     float* out);

}  // namespace ferry
