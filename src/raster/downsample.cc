// Along an axis of even length, an output pixel covers two input pixels. Along an axis of odd length it covers parts of
// three, with weights, so that both levels span the same ground, as in GDAL. An average sums the weighted rows in f64
// and then the columns. For u8, u16 and i16 with even lengths and no invalid pixel, a faster path in integers gives the
// same result.
#include "raster/downsample.h"

#include <cmath>
#include <cstring>
#include <vector>

#include "base/bytes.h"
#include "encodings/transcode.h"
#include "kernels/to_float.h"
#include "raster/sample.h"

namespace ferry::raster {
namespace {

// The input pixels that one output pixel covers along an axis, and the share of each that it covers.
struct Footprint {
  Footprint(uint64_t index, uint64_t size, uint64_t origin) : first(2 * index - origin), nearest(first) {
    const uint64_t half = size / 2;
    if (half == 0) return;
    count = 2 + size % 2;
    ++nearest;
    if (size % 2 == 0) return;
    weights[0] = 1 - static_cast<double>(index) / static_cast<double>(half);
    weights[2] = static_cast<double>(index + 1) / static_cast<double>(half);
  }

  uint64_t first;
  uint64_t nearest;  // The input pixel under the output pixel's centre.
  uint64_t count = 1;
  double weights[3] = {1, 1, 0};
};

class Downsampler {
 public:
  Downsampler(const Downsampling& how, const Patch& from, const std::byte* mask, Interval columns)
      : how_(how),
        from_(from),
        mask_(mask),
        width_(Encoding(how.dtype).block_bytes()),
        nodata_(nodata_sample(how.nodata, how.dtype)),
        nodata_range_(nodata_range(how.nodata, how.dtype)) {
    footprints_.reserve(columns.size());
    for (uint64_t i = columns.begin; i < columns.end; ++i)
      footprints_.emplace_back(i, how.size.width, from.columns.begin);
  }

  void make_row(uint64_t row, std::byte* out) {
    const Footprint rows(row, how_.size.height, from_.rows.begin);
    const Kind kind = Encoding(how_.dtype).spec().kind;
    const bool averages = kind == Kind::kFloat || (kind != Kind::kComplex && width_ < 8);
    if (how_.resampling == Resampling::kAverage && averages) return average(rows, out);
    for (const Footprint& columns : footprints_) {
      const bool votes = how_.resampling == Resampling::kMode;
      out = std::copy_n(votes ? mode_of(rows, columns) : at(rows.nearest, columns.nearest), width_, out);
    }
  }

 private:
  const std::byte* at(uint64_t row, uint64_t column) const {
    return from_.data + (row * from_.columns.size() + column) * width_;
  }
  bool is_masked(uint64_t row, uint64_t column) const {
    return mask_ != nullptr && mask_[row * from_.columns.size() + column] == std::byte{0};
  }
  bool is_nodata(const std::byte* sample) const {
    return nodata_ && std::memcmp(sample, nodata_->bytes.data(), width_) == 0;
  }

  // Returns the mode of the valid pixels, the first in a tie. If no pixel is valid, returns the nearest pixel.
  const std::byte* mode_of(const Footprint& rows, const Footprint& columns) const {
    const std::byte* valid[9];
    double weights[9];
    size_t count = 0;
    for (uint64_t i = 0; i < rows.count; ++i) {
      for (uint64_t j = 0; j < columns.count; ++j) {
        valid[count] = at(rows.first + i, columns.first + j);
        weights[count] = rows.weights[i] * columns.weights[j];
        if (!is_nodata(valid[count]) && !is_masked(rows.first + i, columns.first + j)) ++count;
      }
    }
    const std::byte* best = at(rows.nearest, columns.nearest);
    double most = 0;
    for (size_t i = 0; i < count; ++i) {
      double votes = 0;
      for (size_t j = i; j < count; ++j) votes += std::memcmp(valid[i], valid[j], width_) == 0 ? weights[j] : 0;
      if (votes > most) std::tie(best, most) = std::pair(valid[i], votes);
    }
    return best;
  }

  // Loads a row into `values_` as f64, with NaN for each invalid pixel.
  void load_row(uint64_t row) {
    const size_t count = from_.columns.size();
    auto* out = reinterpret_cast<std::byte*>(values_.data());
    if (how_.dtype == DType::kF16) {
      transcode(how_.dtype, at(row, 0), count, DType::kF64, out);
      for (size_t i = 0; i < count; ++i) values_[i] = is_nodata(at(row, i)) ? NAN : values_[i];
    } else {
      ToFloat widening = to_float_without(nodata_range_, how_.dtype);
      widening.to = DType::kF64;
      to_float(widening, at(row, 0), count, out);
    }
    for (size_t i = 0; mask_ != nullptr && i < count; ++i) values_[i] = is_masked(row, i) ? NAN : values_[i];
  }

  // Averages blocks of 2 by 2 integers, rounding halves to even. Returns false if the dtype is not T, a side is odd, or
  // a mask or nodata is involved. The caller then takes the general path.
  template <class T>
  bool average_fours(const Footprint& rows, std::byte* out) const {
    if (how_.dtype != dtype_of<T>() || mask_ != nullptr || rows.count != 2 || footprints_[0].count != 2) return false;
    const auto* upper = reinterpret_cast<const T*>(at(rows.first, footprints_[0].first));
    const auto* lower = reinterpret_cast<const T*>(at(rows.first + 1, footprints_[0].first));
    auto* means = reinterpret_cast<T*>(out);
    const T nodata = nodata_ ? load<T>(nodata_->bytes.data()) : T{0};
    T meets_nodata = 0;
    for (size_t i = 0, count = footprints_.size(); i < count; ++i) {
      const T four[] = {upper[2 * i], upper[2 * i + 1], lower[2 * i], lower[2 * i + 1]};
      const int sum = four[0] + four[1] + four[2] + four[3];
      const auto mean = static_cast<T>((sum + 1 + (sum >> 2 & 1)) >> 2);
      means[i] = mean;
      for (const T value : {four[0], four[1], four[2], four[3], mean}) meets_nodata |= static_cast<T>(value == nodata);
    }
    return !nodata_ || meets_nodata == 0;
  }

  void average(const Footprint& rows, std::byte* out) {
    if (average_fours<uint8_t>(rows, out) || average_fours<uint16_t>(rows, out) || average_fours<int16_t>(rows, out))
      return;
    const size_t count = from_.columns.size();
    values_.resize(count);
    sums_.assign(count + 2, 0);
    weights_.assign(count + 2, 0);
    for (uint64_t i = 0; i < rows.count; ++i) {
      load_row(rows.first + i);
      add_row(rows.weights[i]);
    }

    const bool rounds = !is_floating(how_.dtype);
    for (size_t i = 0; i < footprints_.size(); ++i) {
      const double weight = total(weights_, footprints_[i]);
      const double mean = weight == 0 ? 0 : total(sums_, footprints_[i]) / weight;
      values_[i] = rounds ? (mean + kRounder) - kRounder : mean;
    }
    store_row(out);
    // Two kinds of output pixel take the mode instead: one whose average happens to equal nodata, and one that covers
    // no valid pixel and so must stay invalid.
    for (size_t i = 0; i < footprints_.size(); ++i, out += width_) {
      if (total(weights_, footprints_[i]) == 0 || is_nodata(out))
        std::copy_n(mode_of(rows, footprints_[i]), width_, out);
    }
  }

  // The weights are scaled down, so that no sum overflows.
  void add_row(double row_weight) {
    const double weight = row_weight / 16;
    for (size_t i = 0; i < values_.size(); ++i) {
      const double value = values_[i];
      const double valid = value == value ? value : 0;  // NOLINT(misc-redundant-expression): false for NaN.
      sums_[i] += valid * weight;
      weights_[i] += valid == value ? weight : 0;
    }
  }

  static double total(const std::vector<double>& of, const Footprint& cover) {
    const double* three = &of[cover.first];
    const double two = three[0] * cover.weights[0] + three[1];
    return cover.count == 3 ? two + three[2] * cover.weights[2] : two;
  }

  void store_row(std::byte* out) const {
    if (is_floating(how_.dtype)) {
      transcode(DType::kF64, reinterpret_cast<const std::byte*>(values_.data()), footprints_.size(), how_.dtype, out);
      return;
    }
    const auto store_as = [&]<class T>(T) {
      for (size_t i = 0; i < footprints_.size(); ++i)
        store(out + i * sizeof(T), static_cast<T>(static_cast<int64_t>(values_[i])));
    };
    width_ == 1 ? store_as(uint8_t{}) : width_ == 2 ? store_as(uint16_t{}) : store_as(uint32_t{});
  }

  static constexpr double kRounder = 0x1.8p52;  // Adding and then subtracting this rounds a double to a whole number.

  const Downsampling& how_;
  const Patch& from_;
  const std::byte* mask_;
  size_t width_;
  std::optional<Sample> nodata_;
  std::optional<NodataRange> nodata_range_;
  std::vector<Footprint> footprints_;
  std::vector<double> values_;
  std::vector<double> sums_;
  std::vector<double> weights_;
};

}  // namespace

Size halved(Size size) { return {std::max<uint64_t>(size.height / 2, 1), std::max<uint64_t>(size.width / 2, 1)}; }

void downsample(const Downsampling& how, const Patch& from, const std::byte* mask, Interval rows, Interval columns,
                std::byte* out) {
  Downsampler downsampler(how, from, mask, columns);
  const size_t row_bytes = Encoding(how.dtype).nbytes(columns.size());
  for (uint64_t row = rows.begin; row < rows.end; ++row, out += row_bytes) downsampler.make_row(row, out);
}

}  // namespace ferry::raster
