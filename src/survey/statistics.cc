#include "survey/statistics.h"

#include <algorithm>
#include <cfloat>
#include <functional>
#include <numeric>

namespace ferry::survey {
namespace {

// Rounds down. The magnitude must be below 2^53.
int64_t floor_of(double value) {
  const auto whole = static_cast<int64_t>(value);
  return whole - (static_cast<double>(whole) > value ? 1 : 0);
}

// Reduces with eight accumulators, which hide the latency of each step and let the compiler use vectors.
template <class Result, class Term, class Join>
Result fold(std::span<const double> values, Result start, Term term, Join join) {
  constexpr size_t kWays = 8;
  std::array<Result, kWays> parts;
  parts.fill(start);
  size_t i = 0;
  for (; i + kWays <= values.size(); i += kWays) {
    for (size_t k = 0; k < kWays; ++k) parts[k] = join(parts[k], term(values[i + k]));
  }
  for (; i < values.size(); ++i) start = join(start, term(values[i]));
  return std::accumulate(parts.begin(), parts.end(), start, join);
}

template <class Term>
double sum_of(std::span<const double> values, Term term) {
  return fold(values, 0.0, term, std::plus());
}

}  // namespace

void Histogram::cover(double min, double max, int least_exponent) {
  const Histogram old = *this;
  // Bins are no narrower than the spacing of doubles. The search for a width starts a few doublings below the answer.
  exponent_ = least_exponent;
  if (const double peak = std::max(-min, max); peak > 0) exponent_ = std::max(exponent_, std::ilogb(peak) - 52);
  if (const double half = max / 2 - min / 2; half > 0) exponent_ = std::max(exponent_, std::ilogb(half) - 6);
  const auto bin_of = [&](double value) { return floor_of(value * std::ldexp(1.0, -exponent_)); };
  while (bin_of(max) - bin_of(min) >= kMostBins) ++exponent_;
  first_ = bin_of(min);
  counts_ = {};
  add(old);
}

void Histogram::count(std::span<const double> values) {
  const double factor = std::ldexp(1.0, -exponent_);
  for (const double value : values) ++counts_[static_cast<size_t>(floor_of(value * factor) - first_)];
}

void Histogram::add(const Histogram& other) {
  const int shift = std::clamp(exponent_ - other.exponent_, 0, 63);
  for (int64_t i = 0; i < kMostBins; ++i) {
    const uint64_t count = other.counts_[static_cast<size_t>(i)];
    // The index is clamped because a tiny value, whose scaled form underflowed, can lie just outside the range.
    if (count != 0)
      counts_[static_cast<size_t>(std::clamp<int64_t>(((other.first_ + i) >> shift) - first_, 0, kMostBins - 1))] +=
          count;
  }
}

Summary::Histogram Histogram::result() const {
  std::vector<uint64_t> counts(counts_.begin(), counts_.end());
  while (!counts.empty() && counts.back() == 0) counts.pop_back();
  std::vector<double> edges;
  for (size_t i = 0; !counts.empty() && i <= counts.size(); ++i)
    edges.push_back(
        std::clamp(std::ldexp(static_cast<double>(first_) + static_cast<double>(i), exponent_), -DBL_MAX, DBL_MAX));
  return {std::move(edges), std::move(counts)};
}

Statistics::Statistics(std::span<const double> values, bool are_integers)
    : count_(values.size()), least_exponent_(are_integers ? 0 : -1022) {
  if (values.empty()) return;
  const auto itself = [](double value) { return value; };
  min_ = fold(values, min_, itself, [](double a, double b) { return std::min(a, b); });
  max_ = fold(values, max_, itself, [](double a, double b) { return std::max(a, b); });
  zeros_ = static_cast<uint64_t>(sum_of(values, [](double value) { return value == 0 ? 1.0 : 0.0; }));
  find_moments(values);
  histogram_.cover(min_, max_, least_exponent_);
  histogram_.count(values);
}

void Statistics::find_moments(std::span<const double> values) {
  // Huge or tiny values are scaled by a power of two, so that their squares neither overflow nor vanish.
  const double peak = std::max(-min_, max_);
  const double scale = squares_fit(peak) ? 1 : peak > 1 ? 0x1p-600 : 0x1p600;
  // The first value is subtracted from every value, so that the sum of large, nearly equal values keeps its precision.
  const double origin = values[0] * scale;
  const auto from_origin = [=](double value) { return value * scale - origin; };
  const double offset = sum_of(values, from_origin) / static_cast<double>(count_);
  const double squares =
      sum_of(values, [=](double value) { return (from_origin(value) - offset) * (from_origin(value) - offset); });
  mean_ = WideDouble(origin) / scale;
  move_mean(WideDouble(offset) / scale);
  squares_ = WideDouble(squares) / scale / scale;
}

// Knuth's TwoSum finds the rounding error of the addition.
void Statistics::move_mean(WideDouble step) {
  const WideDouble sum = mean_ + step;
  const WideDouble taken = sum - mean_;
  mean_rest_ += (mean_ - (sum - taken)) + (step - taken);
  mean_ = sum;
}

// The moments combine as in Chan, Golub and LeVeque's pairwise algorithm.
void Statistics::operator+=(const Statistics& other) {
  if (other.count_ == 0) return;
  const double share = static_cast<double>(other.count_) / static_cast<double>(count_ + other.count_);
  const WideDouble step = other.mean_ - mean_;
  const WideDouble step_rest = other.mean_rest_ - mean_rest_;
  squares_ += other.squares_ + (step + step_rest) * (step + step_rest) * share * static_cast<double>(count_);
  move_mean(step * share);
  move_mean(step_rest * share);
  count_ += other.count_;
  zeros_ += other.zeros_;
  least_exponent_ = other.least_exponent_;
  if (other.min_ < min_ || other.max_ > max_) {
    min_ = std::min(min_, other.min_);
    max_ = std::max(max_, other.max_);
    histogram_.cover(min_, max_, least_exponent_);
  }
  histogram_.add(other.histogram_);
}

void Statistics::report(Summary& summary) const {
  summary.count = count_;
  summary.zeros = zeros_;
  summary.min = count_ == 0 ? NAN : min_;
  summary.max = count_ == 0 ? NAN : max_;
  summary.mean = count_ == 0 ? NAN : static_cast<double>(mean_ + mean_rest_);
  summary.std = count_ == 0 ? NAN : static_cast<double>((squares_ / static_cast<double>(count_)).sqrt());
  summary.histogram = histogram_.result();
}

}  // namespace ferry::survey
