// Draws pictures of tensors from one pass over their values.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "codecs/png.h"
#include "tensorferry/tensor.h"

namespace ferry::survey {

inline constexpr uint64_t kLongestSide = 1024;

struct Picture {
  std::vector<Rgba> pixels;
  uint32_t width = 0;
  std::string legend = {};
};

class Canvas {
 public:
  virtual ~Canvas() = default;

  // Adds a run of values that starts at row-major index `first`, from any thread. Nodata and masked pixels are NaN.
  virtual void add(uint64_t first, std::span<const double> values) = 0;
  virtual Picture draw() const = 0;
};

// Returns a canvas that draws any tensor as a heat map. The tensor must not be empty.
std::unique_ptr<Canvas> heat_map(const Shape& shape);

struct PreviewStyle {
  // The bands to draw: one for grey, three for RGB, or four for CMYK.
  std::vector<uint32_t> bands;
  std::optional<uint32_t> alpha_band = {};
  // TIFF's ColorMap for a single band: all reds, then all greens, then all blues.
  std::vector<uint16_t> color_map = {};
  bool zero_is_white = false;
  // For CMYK, the sample value that means full coverage by an ink.
  double full_ink = 255;
};

// Returns a canvas that draws a raster as an image. `shape` is (band, height, width), and no dimension may be 0.
std::unique_ptr<Canvas> preview(const Shape& shape, PreviewStyle style);

// A linear contrast stretch, which maps `low` to 0 and `high` to 1.
struct Stretch {
  // Returns the stretch from the lowest to the highest finite value, ignoring the fraction `outliers` of the values at
  // each end. If all the remaining values are equal, none are ignored.
  static Stretch of(std::vector<double> values, double outliers);

  double operator()(double value) const;

  double low = 0;
  double high = 0;
};

// Splits a row-major run of a matrix at the ends of rows, and calls `visit(row, column, values)` for each part.
template <class Visit>
void for_each_row(uint64_t columns, uint64_t first, std::span<const double> values, Visit visit) {
  for (uint64_t row = first / columns, column = first % columns; !values.empty(); ++row, column = 0) {
    const size_t count = std::min<uint64_t>(values.size(), columns - column);
    visit(row, column, values.first(count));
    values = values.subspan(count);
  }
}

}  // namespace ferry::survey
