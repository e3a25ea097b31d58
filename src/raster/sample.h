// Single pixel values, such as nodata: parsing them, casting them and matching them.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "kernels/to_float.h"
#include "tensorferry/raster.h"

namespace ferry::raster {

// Holds one element of any dtype in its first bytes.
struct Sample {
  alignas(16) std::array<std::byte, 16> bytes = {};
};

// Converts a number to `dtype`. A floating dtype rounds it, and a complex dtype takes it as the real part. Returns
// nullopt if an integer dtype cannot hold the number exactly, or if it overflows a floating dtype.
std::optional<Sample> sample_of(const Number& number, DType dtype);

// Returns the stored value that means nodata, or nullopt if the dtype cannot hold one. As in GDAL, a fractional nodata
// is truncated for an integer dtype.
std::optional<Sample> nodata_sample(const std::optional<Number>& nodata, DType dtype);

// The values from `low` to `high` count as nodata. Both are samples of the image's dtype, of its component type if it
// is complex, or of f32 if it is f16. As in GDAL, a float matches within a relative error of 2^-21, since files often
// give nodata to too few digits. If nodata's magnitude is over half the type's maximum, GDAL's comparison overflows,
// and any value whose sum with nodata is infinite matches. This range includes those values too.
struct NodataRange {
  Sample low;
  Sample high;
};

// Returns nullopt if there is no nodata, or the dtype cannot hold it.
std::optional<NodataRange> nodata_range(const std::optional<Number>& nodata, DType dtype);

// Returns the ends of `nodata_range`, or two NaNs if there is no range. An integer of over 53 bits is rounded.
std::pair<double, double> nodata_bounds(const std::optional<Number>& nodata, DType dtype);

// Returns a conversion to f32 that turns the values in `nodata` to NaN. `nodata` must outlive the result.
ToFloat to_float_without(const std::optional<NodataRange>& nodata, DType from);

// Fills `out`, whose size is a multiple of `width`, with copies of the sample.
void fill_samples(std::span<std::byte> out, const Sample& sample, size_t width);

// Parses a number as programs print it in any locale: "-9999", "0.0", " 1e+20", "nan", "-1.#INF" or "0,5".
std::optional<Number> parse_printed_number(std::string_view text);

// Returns the number rounded to a floating dtype, or as an integer for an integer dtype, if the dtype can hold it.
Number nodata_for(const Number& number, DType dtype);

double as_double(const Number& number);

// Prints the shortest text that parses back to the same number.
std::string format_number(const Number& number);

}  // namespace ferry::raster
