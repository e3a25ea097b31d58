#include "raster/sample.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/text.h"
#include "encodings/transcode.h"

namespace ferry::raster {
namespace {

template <class T>
T value_of(const Sample& sample, DType dtype) {
  T value{};
  transcode(dtype, sample.bytes.data(), 1, dtype_of<T>(), reinterpret_cast<std::byte*>(&value));
  return value;
}

}  // namespace

std::optional<Sample> sample_of(const Number& number, DType dtype) {
  dtype = real_dtype(dtype);
  if (!is_floating(dtype) && as_double(number) != std::floor(as_double(number))) return std::nullopt;
  Sample sample;
  const Outcome outcome = std::visit(
      [&]<class T>(const T& value) {
        return transcode(dtype_of<T>(), reinterpret_cast<const std::byte*>(&value), 1, dtype, sample.bytes.data());
      },
      number);
  return outcome.fault == Fault::kNone && outcome.overflows == 0 ? std::optional(sample) : std::nullopt;
}

std::optional<Sample> nodata_sample(const std::optional<Number>& nodata, DType dtype) {
  if (!nodata) return std::nullopt;
  const double* real = std::get_if<double>(&*nodata);
  if (real == nullptr || is_floating(real_dtype(dtype))) return sample_of(*nodata, dtype);
  const bool in_range = sample_of(std::floor(*real), dtype) && sample_of(std::ceil(*real), dtype);
  return in_range ? sample_of(std::trunc(*real), dtype) : std::nullopt;
}

std::optional<NodataRange> nodata_range(const std::optional<Number>& nodata, DType dtype) {
  const std::optional<Sample> sample = nodata_sample(nodata, dtype);
  if (!sample) return std::nullopt;
  dtype = real_dtype(dtype);
  if (!is_floating(dtype)) return NodataRange{*sample, *sample};
  const auto value = value_of<double>(*sample, dtype);
  const double slack = std::isfinite(value) ? std::abs(value) * 0x1p-21 : 0;
  const auto end = [&](double at) {
    const DType type = dtype == DType::kF16 ? DType::kF32 : dtype;
    return (std::isinf(at) ? std::nullopt : sample_of(at, type)).value_or(sample_of(value, type).value_or(Sample()));
  };
  const bool is_f64 = dtype == DType::kF64;
  const double largest = is_f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  if (std::isfinite(value) && std::abs(value) > largest / 2) {
    const double half_step = is_f64 ? 0x1p970 : 0x1p103;
    const double least = std::min(largest - std::abs(value) + half_step, std::abs(value) - slack);
    return value > 0 ? NodataRange{end(least), end(largest)} : NodataRange{end(-largest), end(-least)};
  }
  return NodataRange{end(value - slack), end(value + slack)};
}

std::pair<double, double> nodata_bounds(const std::optional<Number>& nodata, DType dtype) {
  const std::optional<NodataRange> range = is_complex(dtype) ? std::nullopt : nodata_range(nodata, dtype);
  if (!range) return {NAN, NAN};
  const DType held = dtype == DType::kF16 ? DType::kF32 : dtype;
  return {value_of<double>(range->low, held), value_of<double>(range->high, held)};
}

ToFloat to_float_without(const std::optional<NodataRange>& nodata, DType from) {
  return nodata ? ToFloat{from, DType::kF32, nodata->low.bytes.data(), nodata->high.bytes.data()} : ToFloat{from};
}

void fill_samples(std::span<std::byte> out, const Sample& sample, size_t width) {
  if (out.empty()) return;
  std::copy_n(sample.bytes.data(), width, out.data());
  for (size_t done = width; done < out.size(); done *= 2) {
    std::copy_n(out.data(), std::min(done, out.size() - done), out.data() + done);
  }
}

std::optional<Number> parse_printed_number(std::string_view text) {
  std::string word = lower_case(trimmed(text));
  if (word.starts_with('+')) word.erase(0, 1);
  if (const auto integer = parse_number<int64_t>(word)) return *integer;
  if (const auto integer = parse_number<uint64_t>(word)) return *integer;
  std::ranges::replace(word, ',', '.');
  if (const auto real = parse_number<double>(word)) return *real;

  // Microsoft's C library spells infinities and NaNs in these ways.
  if (word.find("1.#inf") <= 1) return (word[0] == '-' ? -1 : 1) * std::numeric_limits<double>::infinity();
  if (word.find("1.#qnan") <= 1 || word.find("1.#snan") <= 1 || word.find("1.#ind") <= 1 || word.find("nan(") <= 1)
    return std::numeric_limits<double>::quiet_NaN();
  // The largest f64, when printed with too few digits, rounds up and out of range.
  if (word.find("1.7976931348") <= 1 && word.ends_with("308"))
    return (word[0] == '-' ? -1 : 1) * std::numeric_limits<double>::max();
  return std::nullopt;
}

Number nodata_for(const Number& number, DType dtype) {
  dtype = real_dtype(dtype);
  const std::optional<Sample> sample = sample_of(number, dtype);
  if (is_floating(dtype)) return sample ? value_of<double>(*sample, dtype) : as_double(number);
  if (!sample) return number;
  return dtype == DType::kU64 ? Number(value_of<uint64_t>(*sample, dtype)) : Number(value_of<int64_t>(*sample, dtype));
}

double as_double(const Number& number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

std::string format_number(const Number& number) {
  if (std::isnan(as_double(number))) return "nan";
  return std::visit([](auto value) { return fmt::format("{}", value); }, number);
}

}  // namespace ferry::raster
