// Converts f16, bf16 and fp8 to and from f32. Narrowing rounds to nearest even; a NaN keeps its sign where it can.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace ferry {

enum class Specials : uint8_t {
  kIeee,  // The top exponent holds infinity and the NaNs.
  kFn,    // There is no infinity, and a magnitude of all ones is NaN.
  kFnuz,  // There is no infinity and no -0. The code of -0 is the only NaN.
};

struct Minifloat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  constexpr uint32_t sign() const { return 1U << (exponent_bits + mantissa_bits); }
  constexpr uint32_t top_exponent() const { return sign() - (1U << mantissa_bits); }
  // Returns the code of the largest finite value.
  constexpr uint32_t largest() const {
    return specials == Specials::kIeee ? top_exponent() - 1 : specials == Specials::kFn ? sign() - 2 : sign() - 1;
  }
};

inline constexpr Minifloat kHalf{5, 10, 15, Specials::kIeee};
inline constexpr Minifloat kBfloat16{8, 7, 127, Specials::kIeee};
inline constexpr Minifloat kE5M2{5, 2, 15, Specials::kIeee};
inline constexpr Minifloat kE4M3{4, 3, 7, Specials::kFn};
inline constexpr Minifloat kE5M2Fnuz{5, 2, 16, Specials::kFnuz};
inline constexpr Minifloat kE4M3Fnuz{4, 3, 8, Specials::kFnuz};

// Converts `count` codes to f32. `format` must be one of the six constants above, and `in` must be aligned to the size
// of a code.
void widen(const Minifloat& format, const std::byte* in, size_t count, float* out);

// Converts `count` floats to `format`, and returns how many overflowed. Those become infinity, or the largest finite
// value in a format that has no infinity.
uint64_t narrow(const Minifloat& format, const float* in, size_t count, std::byte* out);

// Widens one f16, such as a block's scale. Because it is constexpr, it also compiles for a GPU.
constexpr float half_to_float(uint16_t half) {
  const uint32_t sign = (half & 0x8000U) << 16;
  const uint32_t magnitude = half & 0x7FFFU;
  if (magnitude < 0x400)
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
  const uint32_t rebias = magnitude < 0x7C00 ? 127 - 15 : 255 - 31;
  return std::bit_cast<float>(sign | ((magnitude << 13) + (rebias << 23)));
}

}  // namespace ferry
