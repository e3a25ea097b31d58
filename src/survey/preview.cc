#include <fmt/format.h>

#include <cmath>

#include "base/arithmetic.h"
#include "survey/canvas.h"

namespace ferry::survey {
namespace {

// A preview samples every n-th pixel. Averaging would change class labels and nodata.
class Preview final : public Canvas {
 public:
  Preview(const Shape& shape, PreviewStyle style)
      : style_(std::move(style)),
        rows_(shape[1]),
        columns_(shape[2]),
        step_(ceil_div(std::max(rows_, columns_), kLongestSide)),
        height_(ceil_div(rows_, step_)),
        width_(ceil_div(columns_, step_)),
        bands_(style_.bands) {
    if (style_.alpha_band) bands_.push_back(*style_.alpha_band);
    planes_.assign(bands_.size(), std::vector<double>(height_ * width_));
  }

  void add(uint64_t first, std::span<const double> values) override {
    for_each_row(columns_, first, values, [&](uint64_t row, uint64_t column, std::span<const double> part) {
      for (size_t plane = 0; plane < bands_.size() && row % rows_ % step_ == 0; ++plane) {
        if (bands_[plane] != row / rows_) continue;
        double* out = planes_[plane].data() + row % rows_ / step_ * width_ + ceil_div(column, step_);
        for (uint64_t at = padding_for(column, step_); at < part.size(); at += step_) *out++ = part[at];
      }
    });
  }

  Picture draw() const override {
    const std::vector<bool> valid = validity();
    Picture picture{std::vector<Rgba>(valid.size()), static_cast<uint32_t>(width_)};
    picture.legend = colors().size() == 4       ? paint_inks(picture.pixels)
                     : style_.color_map.empty() ? paint_stretched(valid, picture.pixels)
                                                : paint_by_map(picture.pixels);
    for (size_t i = 0; i < valid.size(); ++i) {
      picture.pixels[i][3] = 255;
      if (!valid[i]) picture.pixels[i] = {};
    }
    if (step_ > 1) picture.legend += fmt::format("; one row and column in {}", step_);
    if (std::find(valid.begin(), valid.end(), false) != valid.end()) picture.legend += "; what is not valid is clear";
    return picture;
  }

 private:
  std::span<const std::vector<double>> colors() const { return std::span(planes_).first(style_.bands.size()); }

  // As in GDAL, a pixel is valid if any of its bands is.
  std::vector<bool> validity() const {
    std::vector<bool> valid(height_ * width_);
    for (size_t i = 0; i < valid.size(); ++i) {
      valid[i] = std::ranges::any_of(colors(), [i](const auto& plane) { return std::isfinite(plane[i]); }) &&
                 (!style_.alpha_band || planes_.back()[i] > 0);
    }
    return valid;
  }

  // Converts CMYK as libtiff does without a colour profile: a channel is (1 - its ink) * (1 - black).
  std::string paint_inks(std::span<Rgba> pixels) const {
    const auto light = [&](size_t ink, size_t i) {
      return std::isfinite(planes_[ink][i]) ? 1 - std::clamp(planes_[ink][i] / style_.full_ink, 0.0, 1.0) : 1;
    };
    for (size_t i = 0; i < pixels.size(); ++i) {
      for (size_t channel = 0; channel < 3; ++channel)
        pixels[i][channel] = static_cast<uint8_t>(std::lround(255 * light(channel, i) * light(3, i)));
    }
    return "a preview of bands 0 to 3 as cyan, magenta, yellow and black";
  }

  std::string paint_by_map(std::span<Rgba> pixels) const {
    const std::vector<uint16_t>& map = style_.color_map;
    const size_t entries = map.size() / 3;
    // The colour map has 16-bit entries, but some writers store values from 0 to 255 in them.
    const int shift = std::ranges::max(map) > 255 ? 8 : 0;
    for (size_t i = 0; i < pixels.size(); ++i) {
      const double index = planes_[0][i];
      for (size_t channel = 0; channel < 3 && index >= 0 && index < static_cast<double>(entries); ++channel)
        pixels[i][channel] = static_cast<uint8_t>(map[channel * entries + static_cast<size_t>(index)] >> shift);
    }
    return fmt::format("a preview of band {}, in the file's colours", bands_[0]);
  }

  std::string paint_stretched(const std::vector<bool>& valid, std::span<Rgba> pixels) const {
    constexpr std::string_view kChannels[] = {"red", "green", "blue"};
    const bool is_grey = colors().size() == 1;
    std::string legend = "a preview of";
    for (size_t channel = 0; channel < colors().size(); ++channel) {
      const std::vector<double>& plane = planes_[channel];
      std::vector<double> values = plane;
      for (size_t i = 0; i < values.size(); ++i) values[i] = valid[i] ? values[i] : NAN;
      const Stretch stretch = Stretch::of(std::move(values), 0.02);
      for (size_t i = 0; i < pixels.size(); ++i) {
        const double share = std::isfinite(plane[i]) ? stretch(plane[i]) : 0;
        const auto level = static_cast<uint8_t>(std::lround(255 * (style_.zero_is_white ? 1 - share : share)));
        std::fill_n(pixels[i].begin() + static_cast<ptrdiff_t>(channel), is_grey ? 3 : 1, level);
      }
      legend += fmt::format("{} band {} as {} ({:.5g} to {:.5g})", channel == 0 ? "" : ",", bands_[channel],
                            is_grey ? "grey" : kChannels[channel], stretch.low, stretch.high);
    }
    return legend;
  }

  PreviewStyle style_;
  uint64_t rows_;
  uint64_t columns_;
  uint64_t step_;
  uint64_t height_;
  uint64_t width_;
  std::vector<uint32_t> bands_;  // The colour bands, followed by the alpha band if there is one.
  std::vector<std::vector<double>> planes_;
};

}  // namespace

std::unique_ptr<Canvas> preview(const Shape& shape, PreviewStyle style) {
  return std::make_unique<Preview>(shape, std::move(style));
}

}  // namespace ferry::survey
