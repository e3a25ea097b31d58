// Arithmetic on sizes. Sums and products of numbers from a file saturate, so one comparison checks a whole expression.
#pragma once

#include <cstdint>
#include <limits>

namespace ferry {

inline constexpr uint64_t kSaturated = std::numeric_limits<uint64_t>::max();

constexpr uint64_t saturating_add(uint64_t a, uint64_t b) { return a > kSaturated - b ? kSaturated : a + b; }

constexpr uint64_t saturating_mul(uint64_t a, uint64_t b) { return b != 0 && a > kSaturated / b ? kSaturated : a * b; }

constexpr uint64_t ceil_div(uint64_t a, uint64_t b) { return a / b + (a % b != 0 ? 1 : 0); }

// Returns the number of bytes from `offset` up to the next multiple of `alignment`, or 0 if `offset` is a multiple.
constexpr uint64_t padding_for(uint64_t offset, uint64_t alignment) {
  return (alignment - offset % alignment) % alignment;
}

constexpr uint64_t round_up(uint64_t a, uint64_t multiple) { return saturating_add(a, padding_for(a, multiple)); }

}  // namespace ferry
