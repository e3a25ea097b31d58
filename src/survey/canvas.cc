#include "survey/canvas.h"

#include <cmath>

namespace ferry::survey {

Stretch Stretch::of(std::vector<double> values, double outliers) {
  std::erase_if(values, [](double value) { return !std::isfinite(value); });
  if (values.empty()) return {};
  const auto ranked = [&](size_t rank) {
    std::nth_element(values.begin(), values.begin() + static_cast<ptrdiff_t>(rank), values.end());
    return values[rank];
  };
  const auto cut = static_cast<size_t>(outliers * static_cast<double>(values.size()));
  const Stretch inner{ranked(cut), ranked(values.size() - 1 - cut)};
  return inner.low < inner.high ? inner : Stretch{ranked(0), ranked(values.size() - 1)};
}

double Stretch::operator()(double value) const {
  const double half_range = high / 2 - low / 2;  // The full range could overflow a double.
  return half_range > 0 ? std::clamp((value / 2 - low / 2) / half_range, 0.0, 1.0) : 0.5;
}

}  // namespace ferry::survey
