// Single values, such as nodata.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tensorferry/raster.h"

namespace ferry::raster {

// One element of any dtype, in its first bytes.
struct Sample {
  alignas(16) std::array<std::byte, 16> bytes = {};
};

// A float is rounded, and a complex number has it as its real part. Empty if an integer dtype cannot hold it exactly,
// or a floating one only as an infinity that it is not.
std::optional<Sample> sample_of(const Number& number, DType dtype);

// `out` is whole samples of `width` bytes.
void fill_samples(std::span<std::byte> out, const Sample& sample, size_t width);

// Reads it as programs have printed it, in any locale: "-9999", "0.0", " 1e+20", "nan", "-1.#INF", "0,5".
std::optional<Number> parse_nodata(std::string_view text);

// The number that pixels of that dtype are compared with: rounded for a float, and an integer for an integer.
Number nodata_for(const Number& number, DType dtype);

double as_double(const Number& number);

// With all the digits that it needs.
std::string format_number(const Number& number);

}  // namespace ferry::raster
