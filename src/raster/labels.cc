#include "raster/labels.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "encodings/transcode.h"
#include "raster/sample.h"
#include "tensor/data.h"

namespace ferry::raster {
namespace {

// The sample is a grid of patches from every band.
constexpr uint64_t kPatchesPerSide = 8;
constexpr uint64_t kPatchHeight = 4;
constexpr uint64_t kPatchWidth = 128;
constexpr uint64_t kBandsAtOnce = 64;
constexpr size_t kMostClasses = 64;

class BandSample {
 public:
  explicit BandSample(std::pair<double, double> nodata) : nodata_(std::move(nodata)) {}

  void add_row(std::span<const double> row) {
    for (size_t i = 0; i < row.size(); ++i) {
      if (!std::isfinite(row[i]) || (row[i] >= nodata_.first && row[i] <= nodata_.second)) continue;
      if (values_.size() <= kMostClasses) values_.insert(row[i]);
      has_fractions_ = has_fractions_ || row[i] != std::floor(row[i]);
      if (i == 0 || row[i] == 0) continue;  // A margin of zeros is common around measurements too.
      ++pairs_;
      equal_pairs_ += row[i] == row[i - 1] ? 1U : 0U;
    }
  }

  bool varies() const { return values_.size() > 1 || has_fractions_; }
  bool is_measured() const { return has_fractions_ || (values_.size() > kMostClasses && 2 * equal_pairs_ < pairs_); }

 private:
  std::pair<double, double> nodata_;
  std::set<double> values_;
  bool has_fractions_ = false;
  uint64_t pairs_ = 0;
  uint64_t equal_pairs_ = 0;
};

// Where the patch of that index starts, for patches that are spread evenly from one edge to the other.
uint64_t start_of(uint64_t index, uint64_t patch, uint64_t size) {
  return (size - patch) * index / (kPatchesPerSide - 1);
}

}  // namespace

bool may_be_labels(const Tensor& image, const std::optional<Number>& nodata, bool last_is_alpha, const Poll& poll) {
  const DType dtype = image.encoding().dtype();
  if (is_complex(dtype)) return false;
  const Shape& shape = image.shape();
  const uint64_t bands = shape.size() == 3 ? shape[0] - (last_is_alpha ? 1 : 0) : 1;
  const Size size{shape[shape.size() - 2], shape.back()};
  const Size patch{std::min(kPatchHeight, size.height), std::min(kPatchWidth, size.width)};
  const std::unique_ptr<TensorReader> reader = image.data()->open({poll, false});

  bool any_is_measured = false;
  for (uint64_t first = 0; first < bands; first += kBandsAtOnce) {
    const uint64_t count = std::min(bands - first, kBandsAtOnce);
    std::vector<BandSample> samples(count, BandSample(nodata_bounds(nodata, dtype)));
    std::vector<double> values(count * patch.height * patch.width);
    std::vector<std::byte> stored(image.encoding().nbytes(values.size()));
    for (uint64_t i = 0; i < kPatchesPerSide * kPatchesPerSide; ++i) {
      Box box{{start_of(i / kPatchesPerSide, patch.height, size.height),
               start_of(i % kPatchesPerSide, patch.width, size.width)},
              {patch.height, patch.width}};
      if (shape.size() == 3) {
        box.start.insert(box.start.begin(), first);
        box.shape.insert(box.shape.begin(), count);
      }
      reader->read(box, stored);
      transcode(dtype, stored.data(), values.size(), DType::kF64, reinterpret_cast<std::byte*>(values.data()));
      for (uint64_t row = 0; row < count * patch.height; ++row)
        samples[row / patch.height].add_row(std::span(values).subspan(row * patch.width, patch.width));
    }
    for (const BandSample& sample : samples) {
      if (sample.varies() && !sample.is_measured()) return true;
      any_is_measured = any_is_measured || sample.is_measured();
    }
  }
  return !any_is_measured;
}

}  // namespace ferry::raster
