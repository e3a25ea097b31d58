#include "encodings/casts.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

namespace ferry {
namespace {

// A stored bool: any byte but 0 is true.
enum class Flag : uint8_t {};

template <class T>
auto value_of(T stored) {
  if constexpr (std::is_same_v<T, Flag>) {
    return static_cast<uint8_t>(stored != Flag{});
  } else {
    return stored;
  }
}

// Calls `visit` with a value of the C++ type of an arithmetic dtype.
template <class Visit>
auto with_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::kBool: return visit(Flag{});
    case DType::kU8: return visit(uint8_t{});
    case DType::kI8: return visit(int8_t{});
    case DType::kU16: return visit(uint16_t{});
    case DType::kI16: return visit(int16_t{});
    case DType::kU32: return visit(uint32_t{});
    case DType::kI32: return visit(int32_t{});
    case DType::kU64: return visit(uint64_t{});
    case DType::kI64: return visit(int64_t{});
    case DType::kF32: return visit(float{});
    default: return visit(double{});
  }
}

// Rounds `value` and stores it in `out`. Returns false, and stores 0, if it does not fit.
template <class To, class From>
bool to_integer(From value, To& out) {
  using Integer = decltype(value_of(To{}));
  constexpr Integer kLowest = std::numeric_limits<Integer>::min();
  constexpr Integer kHighest = std::is_same_v<To, Flag> ? 1 : std::numeric_limits<Integer>::max();
  bool fits = false;
  if constexpr (std::is_floating_point_v<From>) {
    constexpr Integer kHalfOfEnd = kHighest / 2 + 1;  // A float holds kHighest + 1 exactly, but may not hold kHighest.
    value = std::nearbyint(value);
    fits = value >= static_cast<From>(kLowest) && value < static_cast<From>(kHalfOfEnd) * 2;
  } else {
    fits = std::cmp_greater_equal(value, kLowest) && std::cmp_less_equal(value, kHighest);
  }
  out = static_cast<To>(static_cast<Integer>(fits ? value : From{}));
  return fits;
}

template <class From, class To>
Outcome cast(const From* in, size_t count, To* out) {
  uint32_t exceptions = 0;
  for (size_t i = 0; i < count; ++i) {
    const auto value = value_of(in[i]);
    if constexpr (!std::is_floating_point_v<To>) {
      exceptions |= to_integer(value, out[i]) ? 0U : 1U;
    } else {
      out[i] = static_cast<To>(value);
      if constexpr (std::is_same_v<From, double> && std::is_same_v<To, float>) {
        exceptions |= std::abs(out[i]) == std::numeric_limits<float>::infinity() ? 1U : 0U;
      }
    }
  }
  if (exceptions == 0) return {};
  if constexpr (std::is_floating_point_v<To> && std::is_floating_point_v<From>) {
    Outcome outcome;
    for (size_t i = 0; i < count; ++i) outcome.overflows += std::isinf(out[i]) && !std::isinf(in[i]) ? 1U : 0U;
    return outcome;
  }
  return {.fault = Fault::kOutOfRange};
}

float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const double error = std::abs(static_cast<double>(nearest)) - std::abs(value);  // NaN if `value` is not finite.
  const uint32_t toward_zero = std::bit_cast<uint32_t>(nearest) - (error > 0 ? 1 : 0);
  return std::bit_cast<float>(toward_zero | (error > 0 || error < 0 ? 1 : 0));
}

// Converts exactly if f64 can hold the value, and otherwise rounds to odd.
template <class T>
double to_double(T value) {
  if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
    constexpr T kLost = 0x7FF;
    if (std::abs(static_cast<double>(value)) >= 0x1p53 && (value & kLost) != 0) value = (value & ~kLost) | (kLost + 1);
  }
  return static_cast<double>(value);
}

}  // namespace

bool is_arithmetic(DType dtype) {
  const Kind kind = Encoding(dtype).spec().kind;
  return kind == Kind::kBool || kind == Kind::kUnsigned || kind == Kind::kSigned || dtype == DType::kF32 ||
         dtype == DType::kF64;
}

Outcome cast_arithmetic(DType from, const std::byte* in, size_t count, DType to, std::byte* out) {
  return with_type(from, [&]<class From>(From) {
    return with_type(
        to, [&]<class To>(To) { return cast(reinterpret_cast<const From*>(in), count, reinterpret_cast<To*>(out)); });
  });
}

void round_to_odd_f32(DType from, const std::byte* in, size_t count, float* out) {
  with_type(from, [&]<class From>(From) {
    const auto* values = reinterpret_cast<const From*>(in);
    std::transform(values, values + count, out, [](From value) { return round_to_odd(to_double(value_of(value))); });
  });
}

}  // namespace ferry
