#include "encodings/compare.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <vector>

#include "base/arithmetic.h"
#include "kernels/differences.h"

namespace ferry {
namespace {

// Holds a value of any dtype exactly. For a 64-bit integer, `rest` is the part that `real` loses to rounding.
struct Exact {
  double real;
  double imaginary;
  double rest;

  bool is_finite() const { return std::isfinite(real) && std::isfinite(imaginary); }
  bool is_nan() const { return std::isnan(real) || std::isnan(imaginary); }
};

template <class T>
Exact exact(T value) {
  if constexpr (std::is_integral_v<T>) {
    const T low = value & 0x7FF;  // The other 53 bits fit in an f64 exactly.
    const auto high = static_cast<double>(value - low);
    const double real = high + static_cast<double>(low);
    return {real, 0, static_cast<double>(low) - (real - high)};
  } else {
    return {std::real(value), std::imag(value), 0};
  }
}

template <class T>
void decode_as(const Values& values, size_t count, Exact* out) {
  T wide[kValueStep];
  values.decode(count, dtype_of<T>(), wide);
  std::transform(wide, wide + count, out, exact<T>);
}

std::vector<Exact> decode_exactly(const Values& values, size_t count) {
  std::vector<Exact> out(count);
  switch (widest_dtype(values.encoding)) {
    case DType::kC128: decode_as<std::complex<double>>(values, count, out.data()); break;
    case DType::kI64: decode_as<int64_t>(values, count, out.data()); break;
    case DType::kU64: decode_as<uint64_t>(values, count, out.data()); break;
    default: decode_as<double>(values, count, out.data());
  }
  return out;
}

long double magnitude(long double real, long double imaginary) {
  return imaginary == 0 ? std::abs(real) : std::hypot(real, imaginary);
}

long double dot(const Exact& x, const Exact& y) {
  return static_cast<long double>(x.real) * y.real + static_cast<long double>(x.imaginary) * y.imaginary;
}

Deviation compare_any(const Values& a, const Values& b, size_t count, const Tolerance& tolerance) {
  const std::vector<Exact> xs = decode_exactly(a, count);
  const std::vector<Exact> ys = decode_exactly(b, count);
  Deviation sums;
  for (size_t i = 0; i < count; ++i) {
    const Exact& x = xs[i];
    const Exact& y = ys[i];
    if (!x.is_finite() || !y.is_finite()) {
      const bool alike = x.is_nan() ? y.is_nan() : x.real == y.real && x.imaginary == y.imaginary;
      sums.unlike += alike ? 0U : 1U;
      sums.lost += x.is_finite() ? 1U : 0U;
      continue;
    }
    const long double error = magnitude((static_cast<long double>(x.real) - y.real) + (x.rest - y.rest),
                                        static_cast<long double>(x.imaginary) - y.imaginary);
    const auto rounded = static_cast<double>(error);
    ++sums.finite;
    sums.beyond +=
        rounded > tolerance.absolute + tolerance.relative * static_cast<double>(magnitude(y.real, y.imaginary)) ? 1U
                                                                                                                : 0U;
    sums.squared_errors += error * error;
    sums.squared_a += dot(x, x);
    sums.squared_b += dot(y, y);
    sums.products += dot(x, y);
    sums.largest_error = std::max(sums.largest_error, rounded);
  }
  return sums;
}

// Compares with the SIMD kernel. Returns nothing if a value is not finite, which `compare_any` must handle.
std::optional<Deviation> compare_floats(const Values& a, const Values& b, size_t count, const Tolerance& tolerance) {
  alignas(64) float xs[kValueStep];
  alignas(64) float ys[kValueStep];
  a.decode(count, DType::kF32, xs);
  b.decode(count, DType::kF32, ys);
  const size_t padded = round_up(count, kDifferenceLanes);
  std::fill(xs + count, xs + padded, 0.0F);
  std::fill(ys + count, ys + padded, 0.0F);
  const Differences sums = sum_differences(xs, ys, padded, tolerance.absolute, tolerance.relative);
  if (!std::isfinite(sums.squared_a + sums.squared_b)) return std::nullopt;
  return Deviation{count,          sums.beyond,   sums.squared_errors, sums.squared_a,
                   sums.squared_b, sums.products, sums.largest_error};
}

}  // namespace

void Deviation::operator+=(const Deviation& other) {
  finite += other.finite;
  beyond += other.beyond;
  squared_errors += other.squared_errors;
  squared_a += other.squared_a;
  squared_b += other.squared_b;
  products += other.products;
  largest_error = std::max(largest_error, other.largest_error);
  unlike += other.unlike;
  lost += other.lost;
}

double Deviation::rmse(uint64_t count) const {
  return squared_errors == 0 ? 0 : static_cast<double>(std::sqrt(squared_errors / static_cast<long double>(count)));
}

double Deviation::relative() const {
  return squared_errors == 0 ? 0 : static_cast<double>(std::sqrt(squared_errors / squared_a));
}

double Deviation::cosine() const {
  if (squared_errors == 0) return 1;
  if (squared_a == 0 || squared_b == 0) return 0;
  return std::clamp(static_cast<double>(products / (std::sqrt(squared_a) * std::sqrt(squared_b))), -1.0, 1.0);
}

Deviation compare(const Values& a, const Values& b, uint64_t count, const Tolerance& tolerance) {
  const bool are_floats = fits_f32(a.encoding) && fits_f32(b.encoding);
  Deviation total;
  for (uint64_t first = 0; first < count; first += kValueStep) {
    const size_t size = std::min<uint64_t>(kValueStep, count - first);
    const std::optional<Deviation> quick =
        are_floats ? compare_floats(a.from(first), b.from(first), size, tolerance) : std::nullopt;
    total += quick ? *quick : compare_any(a.from(first), b.from(first), size, tolerance);
  }
  return total;
}

}  // namespace ferry
