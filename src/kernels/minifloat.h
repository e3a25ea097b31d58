// Floats narrower than f32, to and from f32. Narrowing rounds to nearest even; a NaN keeps its sign where it can.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace ferry {

enum class Specials : uint8_t {
  kIeee,  // The top exponent holds infinity and the NaNs.
  kFn,    // No infinity; all ones is NaN.
  kFnuz,  // No infinity and no -0, whose code is the one NaN.
};

struct Minifloat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  constexpr uint32_t sign() const { return 1U << (exponent_bits + mantissa_bits); }
  constexpr uint32_t top_exponent() const { return sign() - (1U << mantissa_bits); }
  // The code of the largest finite value.
  constexpr uint32_t largest() const {
    return specials == Specials::kIeee ? top_exponent() - 1 : specials == Specials::kFn ? sign() - 2 : sign() - 1;
  }
};

inline constexpr Minifloat kHalf{5, 10, 15, Specials::kIeee};
inline constexpr Minifloat kBrain{8, 7, 127, Specials::kIeee};
inline constexpr Minifloat kE5M2{5, 2, 15, Specials::kIeee};
inline constexpr Minifloat kE4M3{4, 3, 7, Specials::kFn};
inline constexpr Minifloat kE5M2Fnuz{5, 2, 16, Specials::kFnuz};
inline constexpr Minifloat kE4M3Fnuz{4, 3, 8, Specials::kFnuz};

// `format` is one of the six constants above. The codes are aligned to their size.
void widen(const Minifloat& format, const std::byte* in, size_t count, float* out);

// Returns how many values overflowed: to infinity, or to the largest value in a format that has none.
uint64_t narrow(const Minifloat& format, const float* in, size_t count, std::byte* out);

// One value at a time, for the scales of blocks. Being constexpr, it compiles for a GPU too.
constexpr float half_to_float(uint16_t half) {
  const uint32_t sign = (half & 0x8000U) << 16;
  const uint32_t magnitude = half & 0x7FFFU;
  if (magnitude < 0x400)
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
  const uint32_t rebias = magnitude < 0x7C00 ? 127 - 15 : 255 - 31;
  return std::bit_cast<float>(sign | ((magnitude << 13) + (rebias << 23)));
}

}  // namespace ferry
