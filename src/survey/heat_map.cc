#include <fmt/core.h>

#include <atomic>
#include <cmath>

#include "base/arithmetic.h"
#include "survey/canvas.h"
#include "tensor/geometry.h"

namespace ferry::survey {
namespace {

using Ramp = std::array<Rgba, 5>;

// Five points of viridis (by van der Walt and Smith, CC0).
constexpr Ramp kRising = {
    {{68, 1, 84, 255}, {59, 82, 139, 255}, {33, 145, 140, 255}, {94, 201, 98, 255}, {253, 231, 37, 255}}};
constexpr Ramp kSigned = {
    {{10, 50, 130, 255}, {95, 160, 215, 255}, {248, 248, 248, 255}, {235, 130, 95, 255}, {140, 10, 30, 255}}};
constexpr Rgba kFarAbove = {255, 0, 0, 255};
constexpr Rgba kNotFinite = {255, 0, 255, 255};

Rgba color_at(const Ramp& ramp, double share) {
  const double place = share * static_cast<double>(ramp.size() - 1);
  const size_t below = std::min(static_cast<size_t>(place), ramp.size() - 2);
  Rgba color;
  for (size_t i = 0; i < color.size(); ++i)
    color[i] = static_cast<uint8_t>(
        std::lround(std::lerp(ramp[below][i], ramp[below + 1][i], place - static_cast<double>(below))));
  return color;
}

// The heat map draws a tensor as a matrix, with its leading axes as rows and its trailing axes as columns. Returns the
// number of columns for the split of the axes that makes the matrix most nearly square.
uint64_t columns_of(const Shape& shape) {
  const uint64_t size = element_count(shape);
  uint64_t best = shape.empty() ? 1 : shape.back();
  for (uint64_t axis = shape.size(), columns = 1; axis-- > 1;) {
    columns *= shape[axis];
    if (std::max(columns, size / columns) < std::max(best, size / best)) best = columns;
  }
  return best;
}

// A pixel that stands for several values shows the largest magnitude among them. Their mean would be near 0 everywhere,
// and would hide the outliers that people look for.
class HeatMap final : public Canvas {
 public:
  explicit HeatMap(const Shape& shape)
      : columns_(columns_of(shape)),
        rows_(element_count(shape) / columns_),
        cell_rows_(ceil_div(rows_, kLongestSide)),
        cell_columns_(ceil_div(columns_, kLongestSide)),
        width_(ceil_div(columns_, cell_columns_)),
        cells_(ceil_div(rows_, cell_rows_) * width_) {}

  void add(uint64_t first, std::span<const double> values) override {
    if (!shrinks()) {
      for (const double value : values) cells_[first++].store(value, std::memory_order_relaxed);
      return;
    }
    for_each_row(columns_, first, values, [&](uint64_t row, uint64_t column, std::span<const double> part) {
      std::atomic<double>* cell = &cells_[row / cell_rows_ * width_ + column / cell_columns_];
      for (uint64_t room = cell_columns_ - column % cell_columns_; !part.empty(); room = cell_columns_, ++cell) {
        const size_t count = std::min<uint64_t>(room, part.size());
        double peak = 0;
        for (const double value : part.first(count))
          peak = std::max(peak, std::isnan(value) ? HUGE_VAL : std::abs(value));
        double old = cell->load(std::memory_order_relaxed);
        while (old < peak && !cell->compare_exchange_weak(old, peak, std::memory_order_relaxed)) {
        }
        part = part.subspan(count);
      }
    });
  }

  Picture draw() const override {
    constexpr uint64_t kUsualSide = 512;
    constexpr uint64_t kShortestSide = 32;
    const std::vector<double> cells(cells_.begin(), cells_.end());
    Stretch stretch = Stretch::of(cells, 0.002);
    const bool is_signed = stretch.low < 0 && stretch.high > 0;
    if (const double peak = std::max(-stretch.low, stretch.high); is_signed) stretch = {-peak, peak};

    const double far = shrinks() ? 2 * stretch.high : HUGE_VAL;

    const uint64_t height = cells.size() / width_;
    const uint64_t zoom = kUsualSide / std::max(height, width_);
    const uint64_t down = std::max(zoom, ceil_div(kShortestSide, height));
    const uint64_t across = std::max(zoom, ceil_div(kShortestSide, width_));
    Picture picture{{}, static_cast<uint32_t>(width_ * across), legend(stretch, is_signed)};
    for (uint64_t y = 0; y < height * down; ++y) {
      for (const double value : std::span(cells).subspan(y / down * width_, width_)) {
        const Rgba color = !std::isfinite(value) ? kNotFinite
                           : value > far         ? kFarAbove
                                                 : color_at(is_signed ? kSigned : kRising, stretch(value));
        picture.pixels.insert(picture.pixels.end(), across, color);
      }
    }
    if (std::ranges::any_of(cells, [far](double value) { return value > far && std::isfinite(value); }))
      picture.legend += fmt::format("; red is over {:.3g}", far);
    if (!std::ranges::all_of(cells, [](double value) { return std::isfinite(value); }))
      picture.legend += "; magenta is NaN or infinity";
    return picture;
  }

 private:
  bool shrinks() const { return cell_rows_ * cell_columns_ > 1; }

  std::string legend(const Stretch& stretch, bool is_signed) const {
    const std::string cell =
        shrinks() ? fmt::format(", as the largest magnitude in each {} x {}", cell_rows_, cell_columns_) : "";
    return fmt::format("a heat map of {} x {} values{}, from {:.3g} ({}) to {:.3g} ({})", rows_, columns_, cell,
                       stretch.low, is_signed ? "blue" : "purple", stretch.high, is_signed ? "red" : "yellow");
  }

  uint64_t columns_;
  uint64_t rows_;
  uint64_t cell_rows_;
  uint64_t cell_columns_;
  uint64_t width_;
  std::vector<std::atomic<double>> cells_;
};

}  // namespace

std::unique_ptr<Canvas> heat_map(const Shape& shape) { return std::make_unique<HeatMap>(shape); }

}  // namespace ferry::survey
