// Arithmetic beyond a double's range and precision, with the same results everywhere. A long double does not serve: it
// has 80 bits on x86, 128 on Linux for Arm, and only 64 on Apple silicon.
#pragma once

#include <cmath>
#include <type_traits>

namespace ferry {

// A finite number with a double's precision, whose sums and products neither overflow nor underflow. Each operation
// rounds as a double's does.
class WideDouble {
 public:
  WideDouble() = default;
  WideDouble(double value) : WideDouble(value, 0) {}  // NOLINT(google-explicit-constructor)

  explicit operator double() const { return std::ldexp(scaled_, exponent_); }
  bool is_zero() const { return scaled_ == 0; }

  friend WideDouble operator+(WideDouble a, WideDouble b) {
    if (a.exponent_ == b.exponent_) return {a.scaled_ + b.scaled_, a.exponent_};
    if (a.is_zero() || b.is_zero()) return a.is_zero() ? b : a;
    const int exponent = a.exponent_ > b.exponent_ ? a.exponent_ : b.exponent_;
    return {std::ldexp(a.scaled_, a.exponent_ - exponent) + std::ldexp(b.scaled_, b.exponent_ - exponent), exponent};
  }
  friend WideDouble operator-(WideDouble a, WideDouble b) { return a + WideDouble(-b.scaled_, b.exponent_); }
  friend WideDouble operator*(WideDouble a, WideDouble b) { return {a.scaled_ * b.scaled_, a.exponent_ + b.exponent_}; }
  // A division by zero gives an infinity or a NaN, as for doubles.
  friend WideDouble operator/(WideDouble a, WideDouble b) { return {a.scaled_ / b.scaled_, a.exponent_ - b.exponent_}; }
  void operator+=(WideDouble other) { *this = *this + other; }

  WideDouble sqrt() const { return {std::sqrt(scaled_), exponent_ / 2}; }

 private:
  // `scaled_` is 0 or lies between 2^-256 and 2^256, so a product of two is a normal double. Ordinary numbers have an
  // exponent of 0, and every exponent is even.
  WideDouble(double scaled, int exponent) : scaled_(scaled), exponent_(scaled == 0 ? 0 : exponent) {
    const double size = std::abs(scaled);
    if ((size >= 0x1p-256 && size <= 0x1p256) || size == 0 || !std::isfinite(size)) return;
    const int shift = std::ilogb(scaled) & ~1;
    scaled_ = std::ldexp(scaled, -shift);
    exponent_ += shift;
  }

  double scaled_ = 0;
  int exponent_ = 0;
};

// Returns whether plain doubles can sum the squares of numbers whose largest magnitude is `peak`.
inline bool squares_fit(double peak) { return peak < 1e100 && (peak > 1e-100 || peak == 0); }

// Holds a real number of any type exactly. `rest` is the part of a 64-bit integer that `rounded` loses.
struct ExactNumber {
  double rounded;
  double rest;
};

template <class T>
ExactNumber exact_number(T value) {
  if constexpr (std::is_integral_v<T> && sizeof(T) == sizeof(double)) {
    const T low = value & 0x7FF;  // The other 53 bits fit in a double exactly.
    const auto high = static_cast<double>(value - low);
    const double rounded = high + static_cast<double>(low);
    return {rounded, static_cast<double>(low) - (rounded - high)};
  } else {
    return {static_cast<double>(value), 0};
  }
}

}  // namespace ferry
