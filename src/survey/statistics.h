// Computes statistics of finite numbers in one pass. The statistics of separate runs of values can be merged.
#pragma once

#include <array>
#include <cmath>
#include <span>

#include "base/wide_double.h"
#include "tensorferry/show.h"

namespace ferry::survey {

// A histogram whose range need not be known in advance. It has at most kMostBins bins, whose width is the least power
// of two that suffices and whose edges are multiples of that width. As the range grows, whole bins merge.
class Histogram {
 public:
  static constexpr int64_t kMostBins = 24;

  // Widens the bins to cover `min` to `max`, which must include every value counted so far. No bin is narrower than 2 ^
  // `least_exponent`.
  void cover(double min, double max, int least_exponent);
  void count(std::span<const double> values);
  // Adds the counts of `other`, whose values must lie in the range that this histogram covers.
  void add(const Histogram& other);

  Summary::Histogram result() const;

 private:
  int exponent_ = 0;   // Each bin is 2 ^ exponent_ wide.
  int64_t first_ = 0;  // The first bin's lower edge, in bin widths.
  std::array<uint64_t, kMostBins> counts_ = {};
};

class Statistics {
 public:
  Statistics() = default;
  Statistics(std::span<const double> values, bool are_integers);

  void operator+=(const Statistics& other);
  // Sets the members of `summary` from `count` to `histogram`.
  void report(Summary& summary) const;

 private:
  void find_moments(std::span<const double> values);
  void move_mean(WideDouble step);

  uint64_t count_ = 0;
  uint64_t zeros_ = 0;
  double min_ = HUGE_VAL;
  double max_ = -HUGE_VAL;
  // The mean is the sum of these two. The second keeps what rounding takes from the first, since the means of runs of
  // large, nearly equal values differ only there.
  WideDouble mean_;
  WideDouble mean_rest_;
  WideDouble squares_;  // The sum of squared distances from the mean.
  int least_exponent_ = 0;
  Histogram histogram_;
};

}  // namespace ferry::survey
