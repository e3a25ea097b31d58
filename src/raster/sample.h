// Single values, such as nodata.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "kernels/to_float.h"
#include "tensorferry/raster.h"

namespace ferry::raster {

// One element of any dtype, in its first bytes.
struct Sample {
  alignas(16) std::array<std::byte, 16> bytes = {};
};

// A float is rounded, and a complex number has it as its real part. Empty if an integer dtype cannot hold it exactly,
// or a floating one only as an infinity that it is not.
std::optional<Sample> sample_of(const Number& number, DType dtype);

// The pixel that is nodata. As in GDAL, an integer dtype drops a fraction. Empty if no pixel can be nodata.
std::optional<Sample> nodata_sample(const std::optional<Number>& nodata, DType dtype);

// The values that count as nodata, from `low` to `high`: samples of a real dtype, which for f16 is f32. As in GDAL, a
// float matches within 4 steps of f32, since files often give nodata to too few digits. GDAL's comparison
// overflows in the upper half of the type's range, where any value whose sum with nodata is infinite matches.
struct NodataRange {
  Sample low;
  Sample high;
};

// Empty if the dtype cannot hold it.
std::optional<NodataRange> nodata_range(const std::optional<Number>& nodata, DType dtype);

// The ends of that range, which are NaN if it is empty. An integer of over 53 bits is rounded.
std::pair<double, double> nodata_bounds(const std::optional<Number>& nodata, DType dtype);

// Turns those values to NaN. `nodata` must outlive the result.
ToFloat to_float_without(const std::optional<NodataRange>& nodata, DType from);

// `out` is whole samples of `width` bytes.
void fill_samples(std::span<std::byte> out, const Sample& sample, size_t width);

// Reads it as programs have printed it, in any locale: "-9999", "0.0", " 1e+20", "nan", "-1.#INF", "0,5".
std::optional<Number> parse_printed_number(std::string_view text);

// The number that pixels of that dtype are compared with: rounded for a float, and an integer for an integer.
Number nodata_for(const Number& number, DType dtype);

double as_double(const Number& number);

// With all the digits that it needs.
std::string format_number(const Number& number);

}  // namespace ferry::raster
