// Statistics of finite numbers, from one pass over parts of them.
#pragma once

#include <array>
#include <cmath>
#include <span>

#include "tensorferry/show.h"

namespace ferry::survey {

// Its bins are as narrow as they can be, given that they are at most kMostBins, and that their borders are multiples of
// a power of two. So wider ones are made of whole narrower ones, and the range need not be known in advance.
class Histogram {
 public:
  static constexpr int64_t kMostBins = 24;

  // Makes room for all from `min` to `max`, which must take in all that it has counted. No bin is narrower than
  // 2 ^ `least_exponent`.
  void cover(double min, double max, int least_exponent);
  void count(std::span<const double> values);
  // `other` must be of values that this one covers.
  void add(const Histogram& other);

  Summary::Histogram result() const;

 private:
  int exponent_ = 0;   // Of the width.
  int64_t first_ = 0;  // The first bin's lower border, in widths.
  std::array<uint64_t, kMostBins> counts_ = {};
};

class Statistics {
 public:
  Statistics() = default;
  Statistics(std::span<const double> values, bool are_integers);

  void operator+=(const Statistics& other);
  // Sets its members from `count` to `histogram`.
  void report(Summary& summary) const;

 private:
  template <class Sum>
  void find_moments(std::span<const double> values);

  uint64_t count_ = 0;
  uint64_t zeros_ = 0;
  double min_ = HUGE_VAL;
  double max_ = -HUGE_VAL;
  long double mean_ = 0;
  long double squares_ = 0;  // Of the distances from the mean.
  int least_exponent_ = 0;
  Histogram histogram_;
};

}  // namespace ferry::survey
