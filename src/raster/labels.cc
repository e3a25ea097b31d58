// Decides from a sample of pixels whether an image holds measurements, which may be averaged, or class labels.
//
// The sample is a grid of up to 8 by 8 small patches. Each band is judged by itself. A band with fractional values
// holds measurements. A band of whole numbers does if it has many distinct values, most pixels differ from their
// neighbour, and either
//
// - values seldom recur, so they cannot be classes; or
// - the values behave as quantities: consecutive values are about equally common, and in addition neighbouring pixels
//   have close values (a natural image), the extreme values are rare (speckle or sensor noise), or the values densely
//   fill a range with more values than a list of classes has (uniform or clipped noise).
//
// Class codes fail the last test because their order is arbitrary.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "encodings/transcode.h"
#include "raster/downsample.h"
#include "raster/image.h"
#include "raster/sample.h"
#include "tensor/data.h"

namespace ferry::raster {
namespace {

constexpr uint64_t kPatchesPerSide = 8;
constexpr uint64_t kPatchHeight = 2;
constexpr uint64_t kPatchWidth = 128;
constexpr uint64_t kBandsAtOnce = 64;
constexpr size_t kMostClasses = 64;
constexpr size_t kLongestLegend = 192;  // Land-cover and segmentation legends have up to about 180 classes.

// Whether few of a histogram's bins are over three times as full as the bin beside them, beyond what chance gives.
bool is_smooth(std::span<const size_t> counts) {
  size_t jumps = 0;
  for (size_t i = 1; i < counts.size(); ++i)
    jumps += std::max(counts[i - 1], counts[i]) > 3 * std::min(counts[i - 1], counts[i]) + 8 ? 1U : 0U;
  return 8 * jumps < counts.size();
}

// Whether the histogram has thin tails: its lowest 1/32 of the bins, and its highest, each hold under half of the
// pixels that they would hold in a uniform distribution.
bool has_tails(std::span<const size_t> counts, size_t pixels) {
  const auto is_thin = [&](std::span<const size_t> bins) {
    return 2 * std::reduce(bins.begin(), bins.end()) * counts.size() < pixels * bins.size();
  };
  return is_thin(counts.first(counts.size() / 32)) && is_thin(counts.last(counts.size() / 32));
}

// Returns the mean difference between two pixels that are picked at random (Gini's mean difference).
double mean_difference(std::span<const double> sorted) {
  const auto count = static_cast<double>(sorted.size());
  double sum = 0;
  for (size_t i = 0; i < sorted.size(); ++i) sum += (2 * static_cast<double>(i) + 1 - count) * sorted[i];
  return 2 * sum / (count * count);
}

class BandSample {
 public:
  enum class Verdict : uint8_t { kConstant, kLabels, kMeasured };

  explicit BandSample(std::pair<double, double> nodata) : nodata_(std::move(nodata)) {}

  void add_row(std::span<const double> row) {
    std::optional<double> left;
    for (const double value : row) {
      const bool is_valid = std::isfinite(value) && !(value >= nodata_.first && value <= nodata_.second);
      has_fractions_ = has_fractions_ || (is_valid && value != std::floor(value));
      has_zeros_ = has_zeros_ || (is_valid && value == 0);
      // Zeros are left out of the statistics, since a margin of zeros is common around measurements too.
      const bool counts = is_valid && value != 0;
      if (counts) values_.push_back(value);
      if (counts && left) {
        ++(value == *left ? equal_pairs_ : unequal_pairs_);
        difference_sum_ += std::abs(value - *left);
      }
      left = counts ? std::optional(value) : std::nullopt;
    }
  }

  Verdict judge() {
    if (has_fractions_) return Verdict::kMeasured;
    std::ranges::sort(values_);
    std::vector<size_t> counts;  // How often each distinct value occurs, in the order of the values.
    for (size_t i = 0; i < values_.size(); ++i) {
      if (i == 0 || values_[i] != values_[i - 1]) counts.push_back(0);
      ++counts.back();
    }
    if (counts.size() + (has_zeros_ ? 1U : 0U) <= 1) return Verdict::kConstant;
    if (counts.size() <= kMostClasses || equal_pairs_ >= unequal_pairs_) return Verdict::kLabels;
    if (3 * counts.size() > values_.size()) return Verdict::kMeasured;
    const bool neighbours_are_close =
        difference_sum_ / static_cast<double>(unequal_pairs_) < 0.8 * mean_difference(values_);
    const bool fills_range =
        counts.size() > kLongestLegend && values_.back() - values_.front() < 2 * static_cast<double>(counts.size());
    const bool is_quantity =
        is_smooth(counts) && (neighbours_are_close || fills_range || has_tails(counts, values_.size()));
    return is_quantity ? Verdict::kMeasured : Verdict::kLabels;
  }

 private:
  std::pair<double, double> nodata_;
  std::vector<double> values_;
  bool has_fractions_ = false;
  bool has_zeros_ = false;
  // These describe the pairs of pixels that lie side by side.
  uint64_t equal_pairs_ = 0;
  uint64_t unequal_pairs_ = 0;
  double difference_sum_ = 0;
};

// Returns where the patches start along one axis. They are spread evenly from one edge to the other.
std::vector<uint64_t> patch_starts(uint64_t patch, uint64_t size) {
  std::vector<uint64_t> starts(std::min(kPatchesPerSide, ceil_div(size, patch)));
  for (size_t i = 1; i < starts.size(); ++i) starts[i] = (size - patch) * i / (starts.size() - 1);
  return starts;
}

}  // namespace

bool may_be_labels(const Tensor& image, const std::optional<Number>& nodata, bool last_is_alpha, const Poll& poll) {
  const DType dtype = image.encoding().dtype();
  if (is_complex(dtype)) return false;
  const Shape& shape = image.shape();
  const uint64_t bands = shape.size() == 3 ? shape[0] - (last_is_alpha ? 1 : 0) : 1;
  const Size size{shape[shape.size() - 2], shape.back()};
  const Size patch{std::min(kPatchHeight, size.height), std::min(kPatchWidth, size.width)};
  const std::vector<uint64_t> tops = patch_starts(patch.height, size.height);
  const std::vector<uint64_t> lefts = patch_starts(patch.width, size.width);
  const std::unique_ptr<TensorReader> reader = image.data()->open({poll, false});

  bool any_is_measured = false;
  for (uint64_t first = 0; first < bands; first += kBandsAtOnce) {
    const uint64_t count = std::min(bands - first, kBandsAtOnce);
    std::vector<BandSample> samples(count, BandSample(nodata_bounds(nodata, dtype)));
    std::vector<double> values(count * patch.height * patch.width);
    std::vector<std::byte> stored(image.encoding().nbytes(values.size()));
    for (size_t i = 0; i < tops.size() * lefts.size(); ++i) {
      const uint64_t top = tops[i / lefts.size()];
      const uint64_t left = lefts[i % lefts.size()];
      reader->read(image_box(shape, {first, first + count}, {top, top + patch.height}, {left, left + patch.width}),
                   stored);
      transcode(dtype, stored.data(), values.size(), DType::kF64, reinterpret_cast<std::byte*>(values.data()));
      for (uint64_t row = 0; row < count * patch.height; ++row)
        samples[row / patch.height].add_row(std::span(values).subspan(row * patch.width, patch.width));
    }
    for (BandSample& sample : samples) {
      const BandSample::Verdict verdict = sample.judge();
      if (verdict == BandSample::Verdict::kLabels) return true;
      any_is_measured = any_is_measured || verdict == BandSample::Verdict::kMeasured;
    }
  }
  return !any_is_measured;
}

}  // namespace ferry::raster
