#include "encodings/transcode.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "encodings/casts.h"
#include "kernels/magnitude.h"

namespace ferry {
namespace {

// This many values go through f32 at a time. It is a multiple of every encoder's batch, and fits the L1 cache.
constexpr size_t kStepValues = 4096;

bool is_arithmetic(Encoding encoding) {
  return encoding == Encoding(encoding.dtype()) && is_arithmetic(encoding.dtype());
}

bool is_f32(const EncodingSpec& spec) { return spec.kind == Kind::kFloat && spec.dtype == DType::kF32; }

// Converts at most kStepValues values by way of f32. `from` is not f32, and at most one side is an arithmetic dtype.
Outcome through_f32(const EncodingSpec& from, const std::byte* in, size_t count, const EncodingSpec& to,
                    std::byte* out) {
  alignas(64) float buffer[kStepValues];
  float* floats = is_f32(to) ? reinterpret_cast<float*>(out) : buffer;
  if (from.decode != nullptr) {
    from.decode(in, count, floats);
  } else if (to.kind == Kind::kQuantized) {
    cast_arithmetic(from.dtype, in, count, DType::kF32, reinterpret_cast<std::byte*>(floats));
  } else {
    round_to_odd_f32(from.dtype, in, count, floats);
  }

  if (is_f32(to)) return {};
  if (to.encode != nullptr) return to.encode(floats, count, out);
  return cast_arithmetic(DType::kF32, reinterpret_cast<const std::byte*>(floats), count, to.dtype, out);
}

}  // namespace

bool can_transcode(Encoding from, Encoding to) {
  if (is_folded(to)) return false;
  if (is_folded(from)) return can_transcode(DType::kF32, to);
  if (from == to) return from != kUnknownEncoding;
  if (is_complex(from) || is_complex(to)) return is_complex(from) && is_complex(to);
  return (is_arithmetic(from) || from.spec().decode != nullptr) &&
         (is_arithmetic(to) || to.spec().encode != nullptr || needs_importance(to));
}

Outcome transcode(Encoding from, const std::byte* in, uint64_t count, Encoding to, std::byte* out) {
  if (from == to) {
    std::copy_n(in, from.nbytes(count), out);
    return {};
  }
  if (is_complex(from)) return cast_arithmetic(real_dtype(from.dtype()), in, 2 * count, real_dtype(to.dtype()), out);
  if (is_arithmetic(from) && is_arithmetic(to)) return cast_arithmetic(from.dtype(), in, count, to.dtype(), out);

  if (needs_importance(to)) fail<std::invalid_argument>("{} needs an importance matrix", to.name());
  if (from == DType::kF32) return to.spec().encode(reinterpret_cast<const float*>(in), count, out);

  const uint64_t in_step = from.nbytes(kStepValues);
  const uint64_t out_step = to.nbytes(kStepValues);
  Outcome total;
  for (uint64_t step = 0; step * kStepValues < count && total.fault == Fault::kNone; ++step) {
    const size_t values = std::min<uint64_t>(kStepValues, count - step * kStepValues);
    total += through_f32(from.spec(), in + step * in_step, values, to.spec(), out + step * out_step);
  }
  return total;
}

float scale_for(float peak, Encoding to) {
  const float largest = to.spec().largest;
  if (peak <= largest) return 1;
  const float scale = peak / largest;
  return std::isfinite(scale * largest) ? scale : std::nextafter(scale, 0.0F);
}

Outcome encode_scaled(Encoding from, const std::byte* in, uint64_t count, float scale, Encoding to, std::byte* out) {
  const auto factor = static_cast<float>(1 / double{scale});
  Outcome outcome;
  for (uint64_t first = 0; first < count && outcome.fault == Fault::kNone; first += kStepValues) {
    const size_t size = std::min<uint64_t>(kStepValues, count - first);
    alignas(64) float values[kStepValues];
    transcode(from, in + from.nbytes(first), size, DType::kF32, reinterpret_cast<std::byte*>(values));
    multiply_within(values, size, factor, to.spec().largest);
    outcome += to.spec().encode(values, size, out + to.nbytes(first));
  }
  return outcome;
}

void throw_if_fault(Fault fault, std::string_view tensor, Encoding to) {
  switch (fault) {
    case Fault::kNone: return;
    case Fault::kNotFinite:
      fail<Error>("tensor {} holds a NaN or an infinity, which {} cannot store; repair the tensor or leave it out",
                  quote(tensor), to.name());
    case Fault::kScaleOverflow:
      fail<Error>(
          "tensor {} has values too large for {}, whose f16 scale would overflow; repair the tensor or leave it out",
          quote(tensor), to.name());
    case Fault::kOutOfRange:
      fail<Error>(
          "tensor {} has a value outside the range of {}{}", quote(tensor), to.name(),
          to.spec().largest == 0 ? "" : fmt::format(", which ends at {}; divide it by a scale", to.spec().largest));
  }
}

}  // namespace ferry
