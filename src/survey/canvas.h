// Pictures of tensors, made as their values pass by.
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

  // Takes each value once, in row-major stretches, from any threads. Nodata and masked pixels come as NaN.
  virtual void add(uint64_t first, std::span<const double> values) = 0;
  virtual Picture draw() const = 0;
};

// `shape` has at least one element.
std::unique_ptr<Canvas> heat_map(const Shape& shape);

struct PreviewStyle {
  // Grey; or red, green and blue; or cyan, magenta, yellow and black.
  std::vector<uint32_t> bands;
  std::optional<uint32_t> alpha_band = {};
  // All reds, then greens, then blues, for the values of the one band.
  std::vector<uint16_t> color_map = {};
  bool zero_is_white = false;
  // With four bands, the value of an ink that covers the paper.
  double full_ink = 255;
};

// `shape` is (band, height, width), with at least one element.
std::unique_ptr<Canvas> preview(const Shape& shape, PreviewStyle style);

// Maps values to shares from 0 to 1.
struct Stretch {
  // Leaves out that share of the finite values at either end, unless the rest are all alike.
  static Stretch of(std::vector<double> values, double outliers);

  double operator()(double value) const;

  double low = 0;
  double high = 0;
};

// Calls `visit(row, column, values)` for each part of a stretch that lies in one row of a matrix.
template <class Visit>
void for_each_row(uint64_t columns, uint64_t first, std::span<const double> values, Visit visit) {
  for (uint64_t row = first / columns, column = first % columns; !values.empty(); ++row, column = 0) {
    const size_t count = std::min<uint64_t>(values.size(), columns - column);
    visit(row, column, values.first(count));
    values = values.subspan(count);
  }
}

}  // namespace ferry::survey
