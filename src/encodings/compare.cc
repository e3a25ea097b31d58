#include "encodings/compare.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <complex>
#include <span>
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
    const ExactNumber number = exact_number(value);
    return {number.rounded, 0, number.rest};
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

double magnitude(double real, double imaginary) {
  return imaginary == 0 ? std::abs(real) : std::hypot(real, imaginary);
}

template <class Sum>
struct Squares {
  Sum errors = 0;
  Sum a = 0;
  Sum b = 0;
  Sum products = 0;

  void add(Sum x, Sum y, Sum rest) {
    const Sum error = (x - y) + rest;
    errors += error * error;
    a += x * x;
    b += y * y;
    products += x * y;
  }
};

// Sets the sums of `deviation` from the pairs in which both values are finite.
template <class Sum>
void sum_squares(std::span<const Exact> xs, std::span<const Exact> ys, Deviation& deviation) {
  Squares<Sum> squares;
  for (size_t i = 0; i < xs.size(); ++i) {
    const Exact& x = xs[i];
    const Exact& y = ys[i];
    if (!x.is_finite() || !y.is_finite()) continue;
    squares.add(x.real, y.real, x.rest - y.rest);
    if (x.imaginary != 0 || y.imaginary != 0) squares.add(x.imaginary, y.imaginary, 0);
  }
  deviation.squared_errors = squares.errors;
  deviation.squared_a = squares.a;
  deviation.squared_b = squares.b;
  deviation.products = squares.products;
}

Deviation compare_any(const Values& a, const Values& b, size_t count, const Tolerance& tolerance) {
  const std::vector<Exact> xs = decode_exactly(a, count);
  const std::vector<Exact> ys = decode_exactly(b, count);
  Deviation sums;
  double peak_a = 0;
  double peak_b = 0;
  for (size_t i = 0; i < count; ++i) {
    const Exact& x = xs[i];
    const Exact& y = ys[i];
    if (!x.is_finite() || !y.is_finite()) {
      const bool alike = x.is_nan() ? y.is_nan() : x.real == y.real && x.imaginary == y.imaginary;
      sums.unlike += alike ? 0U : 1U;
      sums.lost += x.is_finite() ? 1U : 0U;
      continue;
    }
    const double error = magnitude((x.real - y.real) + (x.rest - y.rest), x.imaginary - y.imaginary);
    const double size = std::min(magnitude(y.real, y.imaginary), DBL_MAX);
    ++sums.finite;
    sums.beyond += error > tolerance.absolute + tolerance.relative * size ? 1U : 0U;
    sums.largest_error = std::max(sums.largest_error, error);
    peak_a = std::max({peak_a, std::abs(x.real), std::abs(x.imaginary)});
    peak_b = std::max(peak_b, size);
  }
  const bool doubles_do = squares_fit(peak_a) && squares_fit(peak_b) && squares_fit(sums.largest_error);
  doubles_do ? sum_squares<double>(xs, ys, sums) : sum_squares<WideDouble>(xs, ys, sums);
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
  return squared_errors.is_zero() ? 0 : static_cast<double>((squared_errors / static_cast<double>(count)).sqrt());
}

double Deviation::relative() const {
  return squared_errors.is_zero() ? 0 : static_cast<double>((squared_errors / squared_a).sqrt());
}

double Deviation::cosine() const {
  if (squared_errors.is_zero()) return 1;
  if (squared_a.is_zero() || squared_b.is_zero()) return 0;
  return std::clamp(static_cast<double>(products / (squared_a * squared_b).sqrt()), -1.0, 1.0);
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
