#include "raster/conversion.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "base/bytes.h"
#include "base/fail.h"
#include "encodings/casts.h"
#include "encodings/transcode.h"
#include "kernels/to_float.h"

namespace ferry::raster {
namespace {

constexpr size_t kStep = 1024;  // The number of values that go through a stack buffer at a time.

// Writes 1 for each value outside the `invalid` range, and else 0. It compares the first T of each element, which is a
// complex number's real part. A nodata of NaN matches every NaN.
template <class T>
void mark_outside(const NodataRange& invalid, const std::byte* in, size_t stride, size_t count, std::byte* out) {
  const T low = load<T>(invalid.low.bytes.data());
  const T high = load<T>(invalid.high.bytes.data());
  for (size_t i = 0; i < count; ++i) {
    const T value = load<T>(in + i * stride);
    out[i] = static_cast<std::byte>(!(std::isnan(low) ? std::isnan(value) : value >= low && value <= high));
  }
}

std::vector<std::optional<NodataRange>> invalid_ranges(const Image& image, const Conversion::Options& options) {
  BandNodata values;
  if (options.mask.image != nullptr && options.nodata != Conversion::Nodata::kToNan) {
    const std::optional<uint32_t> alpha = options.mask.alpha_band;
    values.resize(alpha ? image.grid().bands : 1);
    values[alpha.value_or(0)] = int64_t{0};
  } else if (options.nodata != Conversion::Nodata::kKeep) {
    values = image.band_nodata();
  }
  std::vector<std::optional<NodataRange>> ranges(std::max<size_t>(values.size(), 1));
  for (size_t i = 0; i < values.size(); ++i) ranges[i] = nodata_range(values[i], image.dtype());
  return ranges;
}

}  // namespace

Conversion::Conversion(const Image& image, Options options)
    : image_(image),
      options_(std::move(options)),
      in_bytes_(image.sample_bytes()),
      out_bytes_(Encoding(options_.to).block_bytes()),
      copies_(options_.to == image.dtype() && only_casts()),
      invalid_(invalid_ranges(image, options_)) {
  using Wrong = std::invalid_argument;
  const std::string_view from_name = dtype_name(image.dtype());
  const std::string_view to_name = dtype_name(to());
  if (options_.nodata == Nodata::kToValidity) {
    outside_.emplace();
    return;
  }

  if (Encoding(to()).block_values() != 1 || !can_transcode(image.dtype(), to()))
    fail<UnsupportedError>("{}: {} pixels cannot be cast to {}", printable(image.name()), from_name, to_name);
  if ((options_.nodata == Nodata::kToNan || !options_.scales.empty()) && !is_floating(to()))
    fail<Wrong>("scale and nodata_to_nan need real pixels and a floating dtype, not {}", to_name);
  if (options_.fill_value) {
    outside_ = sample_of(*options_.fill_value, to());
    if (!outside_) fail<Wrong>("{} cannot hold the fill value {}", to_name, format_number(*options_.fill_value));
  } else if (options_.nodata != Nodata::kKeep) {
    outside_ = sample_of(std::numeric_limits<double>::quiet_NaN(), to());
  }
  if (options_.nodata == Nodata::kBlanking && !outside_) fail<Wrong>("{} has no NaN for masked pixels", to_name);
  if (options_.nodata == Nodata::kToNan && mask().image != nullptr)
    blanking_ = std::make_shared<Conversion>(*mask().image, Options{to(), Nodata::kBlanking, mask()});
}

uint64_t Conversion::apply(uint32_t band, const std::byte* in, size_t count, std::byte* out) const {
  if (copies_) {
    std::memcpy(out, in, count * in_bytes_);
    return 0;
  }
  uint64_t overflows = 0;
  for (size_t done = 0; done < count; done += kStep) {
    overflows += apply_step(band, in + done * in_bytes_, std::min(kStep, count - done), out + done * out_bytes_);
  }
  return overflows;
}

uint64_t Conversion::apply_step(uint32_t band, const std::byte* in, size_t count, std::byte* out) const {
  if (options_.nodata == Nodata::kToValidity || options_.nodata == Nodata::kBlanking) {
    options_.nodata == Nodata::kBlanking ? blank(band, in, count, out) : mark_valid(band, in, count, out);
    return 0;
  }
  ToFloat how = to_float_without(invalid(band), image_.dtype());
  if (!options_.scales.empty())
    std::tie(how.scale, how.offset) = std::pair(options_.scales[band], options_.offsets[band]);
  const bool unchanged = !invalid(band) && how.scale == 1 && how.offset == 0;
  const bool direct = to() == DType::kF32 && fits_f32(how.scale, how.offset);
  if (unchanged && !(direct && is_arithmetic(how.from))) return cast(how.from, in, count, out);

  alignas(64) std::byte widened[kStep * sizeof(float)];
  if (how.from == DType::kF16) {
    transcode(DType::kF16, in, count, DType::kF32, widened);
    how.from = DType::kF32;
    in = widened;
  }
  if (direct || to() == DType::kF64) {
    how.to = to();
    to_float(how, in, count, out);
    return 0;
  }
  // Any other dtype is computed in a float that holds the value exactly, so that the result is rounded only once.
  alignas(64) std::byte exact[kStep * sizeof(double)];
  how.to = in_bytes_ <= 2 && how.scale == 1 && how.offset == 0 ? DType::kF32 : DType::kF64;
  to_float(how, in, count, exact);
  return cast(how.to, exact, count, out);
}

// Whether no scaled value can overflow f32, so that overflows need not be counted.
bool Conversion::fits_f32(double scale, double offset) const {
  const DType from = image_.dtype();
  if (from == DType::kF64 || is_complex(from)) return false;
  const double largest = from == DType::kF32 ? std::numeric_limits<float>::max() : 0x1p64;
  return largest * std::abs(scale) + std::abs(offset) <= std::numeric_limits<float>::max();
}

void Conversion::blank(uint32_t band, const std::byte* in, size_t count, std::byte* out) const {
  std::byte valid[kStep];
  mark_valid(band, in, count, valid);
  const Sample nan = outside_.value_or(Sample());
  const std::span flags(valid, count);
  for (auto first = std::ranges::find(flags, std::byte{0}); first != flags.end();) {
    const auto end = std::find(first, flags.end(), std::byte{1});
    const auto start = static_cast<size_t>(first - flags.begin());
    fill_samples({out + start * out_bytes_, static_cast<size_t>(end - first) * out_bytes_}, nan, out_bytes_);
    first = std::find(end, flags.end(), std::byte{0});
  }
}

void Conversion::mark_valid(uint32_t band, const std::byte* in, size_t count, std::byte* out) const {
  const std::optional<NodataRange>& range = invalid(band);
  if (!range) {
    std::fill_n(out, count, std::byte{1});
    return;
  }
  const auto mark = [&]<class T>(T) { mark_outside<T>(*range, in, in_bytes_, count, out); };
  switch (image_.dtype()) {
    case DType::kF32:
    case DType::kC64: return mark(float{});
    case DType::kF64:
    case DType::kC128: return mark(double{});
    case DType::kF16: {
      alignas(float) std::byte widened[kStep * sizeof(float)];
      transcode(DType::kF16, in, count, DType::kF32, widened);
      return mark_outside<float>(*range, widened, sizeof(float), count, out);
    }
    default:
      return in_bytes_ == 1   ? mark(uint8_t{})
             : in_bytes_ == 2 ? mark(uint16_t{})
             : in_bytes_ == 4 ? mark(uint32_t{})
                              : mark(uint64_t{});
  }
}

uint64_t Conversion::cast(DType from, const std::byte* in, size_t count, std::byte* out) const {
  const Outcome outcome = transcode(from, in, count, to(), out);
  if (outcome.fault != Fault::kNone)
    fail<Error>("{}: a pixel is outside the range of {}", printable(image_.name()), dtype_name(to()));
  return outcome.overflows;
}

Sample Conversion::unwritten(uint32_t band) const {
  const Sample stored = nodata_sample(image_.nodata(band), image_.dtype()).value_or(Sample());
  Sample result;
  apply(band, stored.bytes.data(), 1, result.bytes.data());
  return result;
}

Sample Conversion::outside(uint32_t band) const {
  if (outside_) return *outside_;
  const std::optional<Number> nodata = image_.nodata(band);
  if (nodata && options_.scales.empty() && sample_of(*nodata, image_.dtype()) && !sample_of(*nodata, to())) {
    fail<std::invalid_argument>("{}: a window overhangs, and {} cannot hold the nodata value {}; give a fill_value",
                                printable(image_.name()), dtype_name(to()), format_number(*nodata));
  }
  return unwritten(band);
}

}  // namespace ferry::raster
