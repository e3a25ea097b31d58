// Highway 1.0.3 lacks many of these conversions, so they are plain loops that the compiler vectorizes for each target.
#include "kernels/to_float.h"

#include <bit>
#include <cstdint>
#include <limits>

#include "base/bytes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/to_float.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

template <bool Scales, class From, class To>
void convert_values(const ToFloat& how, const From* HWY_RESTRICT in, size_t count, To* HWY_RESTRICT out) {
  using Bits = hwy::MakeUnsigned<To>;
  const Bits nan = std::bit_cast<Bits>(std::numeric_limits<To>::quiet_NaN());
  const bool replaces = how.lowest_nodata != nullptr;
  const From lowest = replaces ? load<From>(how.lowest_nodata) : From{1};
  const From highest = replaces ? load<From>(how.highest_nodata) : From{0};
  const double scale = how.scale;
  const double offset = how.offset;
  for (size_t i = 0; i < count; ++i) {
    const To value = Scales ? static_cast<To>(static_cast<double>(in[i]) * scale + offset) : static_cast<To>(in[i]);
    const Bits missing = (in[i] >= lowest ? ~Bits{0} : 0) & (in[i] <= highest ? ~Bits{0} : 0);
    out[i] = std::bit_cast<To>((std::bit_cast<Bits>(value) & ~missing) | (nan & missing));
  }
}

template <class From, class To>
void convert_to(const ToFloat& how, const std::byte* in, size_t count, std::byte* out) {
  const auto convert =
      how.scale == 1 && how.offset == 0 ? convert_values<false, From, To> : convert_values<true, From, To>;
  convert(how, reinterpret_cast<const From*>(in), count, reinterpret_cast<To*>(out));
}

template <class From>
void convert_from(const ToFloat& how, const std::byte* in, size_t count, std::byte* out) {
  how.to == DType::kF32 ? convert_to<From, float>(how, in, count, out) : convert_to<From, double>(how, in, count, out);
}

void convert_any(const ToFloat& how, const std::byte* in, size_t count, std::byte* out) {
  switch (how.from) {
    case DType::kU8: return convert_from<uint8_t>(how, in, count, out);
    case DType::kI8: return convert_from<int8_t>(how, in, count, out);
    case DType::kU16: return convert_from<uint16_t>(how, in, count, out);
    case DType::kI16: return convert_from<int16_t>(how, in, count, out);
    case DType::kU32: return convert_from<uint32_t>(how, in, count, out);
    case DType::kI32: return convert_from<int32_t>(how, in, count, out);
    case DType::kU64: return convert_from<uint64_t>(how, in, count, out);
    case DType::kI64: return convert_from<int64_t>(how, in, count, out);
    case DType::kF32: return convert_from<float>(how, in, count, out);
    default: return convert_from<double>(how, in, count, out);
  }
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {
namespace {

HWY_EXPORT(convert_any);

}  // namespace

void to_float(const ToFloat& how, const std::byte* in, size_t count, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(convert_any)(how, in, count, out);
}

}  // namespace ferry
#endif
