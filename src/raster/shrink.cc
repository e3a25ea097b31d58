#include "raster/shrink.h"

#include <cmath>
#include <cstring>
#include <vector>

#include "base/bytes.h"
#include "encodings/transcode.h"
#include "kernels/to_float.h"
#include "raster/sample.h"

namespace ferry::raster {
namespace {

// The pixels of the larger level that one of the smaller covers along an axis, and how much of each. Of an odd number,
// each takes a little more than two, so that both levels cover the same ground.
struct Cover {
  Cover(uint64_t index, uint64_t size, uint64_t origin) : first(2 * index - origin), nearest(first) {
    const uint64_t half = size / 2;
    if (half == 0) return;
    count = 2 + size % 2;
    ++nearest;
    if (size % 2 == 0) return;
    weights[0] = 1 - static_cast<double>(index) / static_cast<double>(half);
    weights[2] = static_cast<double>(index + 1) / static_cast<double>(half);
  }

  uint64_t first;
  uint64_t nearest;  // The one under its centre.
  uint64_t count = 1;
  double weights[3] = {1, 1, 0};
};

class Shrinker {
 public:
  Shrinker(const Shrinking& how, const Patch& from, const std::byte* mask, Interval columns)
      : how_(how),
        from_(from),
        mask_(mask),
        width_(Encoding(how.dtype).block_bytes()),
        nodata_(nodata_sample(how.nodata, how.dtype)),
        nodata_range_(nodata_range(how.nodata, how.dtype)) {
    covers_.reserve(columns.size());
    for (uint64_t i = columns.begin; i < columns.end; ++i) covers_.emplace_back(i, how.size.width, from.columns.begin);
  }

  void make_row(uint64_t row, std::byte* out) {
    const Cover rows(row, how_.size.height, from_.rows.begin);
    const Kind kind = Encoding(how_.dtype).spec().kind;
    const bool averages = kind == Kind::kFloat || (kind != Kind::kComplex && width_ < 8);
    if (how_.resampling == Resampling::kAverage && averages) return average(rows, out);
    for (const Cover& columns : covers_) {
      const bool votes = how_.resampling == Resampling::kMode;
      out = std::copy_n(votes ? commonest(rows, columns) : at(rows.nearest, columns.nearest), width_, out);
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

  // The first of the commonest valid values, or if there is none, the nearest value.
  const std::byte* commonest(const Cover& rows, const Cover& columns) const {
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

  // As f64, with NaN for what is not valid.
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

  // The same result for the usual case: small integers, even sides, and nothing invalid. False if it is not that case.
  template <class T>
  bool average_fours(const Cover& rows, std::byte* out) const {
    if (how_.dtype != dtype_of<T>() || mask_ != nullptr || rows.count != 2 || covers_[0].count != 2) return false;
    const auto* upper = reinterpret_cast<const T*>(at(rows.first, covers_[0].first));
    const auto* lower = reinterpret_cast<const T*>(at(rows.first + 1, covers_[0].first));
    auto* means = reinterpret_cast<T*>(out);
    const T nodata = nodata_ ? load<T>(nodata_->bytes.data()) : T{0};
    T meets_nodata = 0;
    for (size_t i = 0, count = covers_.size(); i < count; ++i) {
      const T four[] = {upper[2 * i], upper[2 * i + 1], lower[2 * i], lower[2 * i + 1]};
      const int sum = four[0] + four[1] + four[2] + four[3];
      const auto mean = static_cast<T>((sum + 1 + (sum >> 2 & 1)) >> 2);
      means[i] = mean;
      for (const T value : {four[0], four[1], four[2], four[3], mean}) meets_nodata |= static_cast<T>(value == nodata);
    }
    return !nodata_ || meets_nodata == 0;
  }

  void average(const Cover& rows, std::byte* out) {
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
    for (size_t i = 0; i < covers_.size(); ++i) {
      const double weight = total(weights_, covers_[i]);
      const double mean = weight == 0 ? 0 : total(sums_, covers_[i]) / weight;
      values_[i] = rounds ? (mean + kRounder) - kRounder : mean;
    }
    store_row(out);
    // An average must not make a valid pixel nodata, nor an empty one valid.
    for (size_t i = 0; i < covers_.size(); ++i, out += width_) {
      if (total(weights_, covers_[i]) == 0 || is_nodata(out)) std::copy_n(commonest(rows, covers_[i]), width_, out);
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

  static double total(const std::vector<double>& of, const Cover& cover) {
    const double* three = &of[cover.first];
    const double two = three[0] * cover.weights[0] + three[1];
    return cover.count == 3 ? two + three[2] * cover.weights[2] : two;
  }

  void store_row(std::byte* out) const {
    if (is_floating(how_.dtype)) {
      transcode(DType::kF64, reinterpret_cast<const std::byte*>(values_.data()), covers_.size(), how_.dtype, out);
      return;
    }
    const auto store_as = [&]<class T>(T) {
      for (size_t i = 0; i < covers_.size(); ++i)
        store(out + i * sizeof(T), static_cast<T>(static_cast<int64_t>(values_[i])));
    };
    width_ == 1 ? store_as(uint8_t{}) : width_ == 2 ? store_as(uint16_t{}) : store_as(uint32_t{});
  }

  static constexpr double kRounder = 0x1.8p52;  // Adding it leaves no fraction.

  const Shrinking& how_;
  const Patch& from_;
  const std::byte* mask_;
  size_t width_;
  std::optional<Sample> nodata_;
  std::optional<NodataRange> nodata_range_;
  std::vector<Cover> covers_;
  std::vector<double> values_;
  std::vector<double> sums_;
  std::vector<double> weights_;
};

}  // namespace

Size halved(Size size) { return {std::max<uint64_t>(size.height / 2, 1), std::max<uint64_t>(size.width / 2, 1)}; }

void shrink(const Shrinking& how, const Patch& from, const std::byte* mask, Interval rows, Interval columns,
            std::byte* out) {
  Shrinker shrinker(how, from, mask, columns);
  const size_t row_bytes = Encoding(how.dtype).nbytes(columns.size());
  for (uint64_t row = rows.begin; row < rows.end; ++row, out += row_bytes) shrinker.make_row(row, out);
}

}  // namespace ferry::raster
