#include "kernels/differences.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/differences.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

Differences sum_run(const float* a, const float* b, size_t count, double absolute, double relative) {
  constexpr hn::CappedTag<double, kDifferenceLanes> kDoubles;
  constexpr hn::Rebind<float, decltype(kDoubles)> kFloats;
  Differences total;
  // A target with fewer than kDifferenceLanes lanes makes several passes, each over some of the partial sums.
  for (size_t lane = 0; lane < kDifferenceLanes; lane += hn::Lanes(kDoubles)) {
    auto errors = hn::Zero(kDoubles);
    auto squared_a = errors;
    auto squared_b = errors;
    auto products = errors;
    auto largest = errors;
    for (size_t i = lane; i < count; i += kDifferenceLanes) {
      const auto x = hn::PromoteTo(kDoubles, hn::LoadU(kFloats, a + i));
      const auto y = hn::PromoteTo(kDoubles, hn::LoadU(kFloats, b + i));
      const auto error = hn::Abs(x - y);
      errors = errors + error * error;
      squared_a = squared_a + x * x;
      squared_b = squared_b + y * y;
      products = products + x * y;
      largest = hn::Max(largest, error);
      total.beyond +=
          hn::CountTrue(kDoubles, error > hn::Set(kDoubles, absolute) + hn::Set(kDoubles, relative) * hn::Abs(y));
    }
    double sums[5][kDifferenceLanes];
    hn::StoreU(errors, kDoubles, sums[0]);
    hn::StoreU(squared_a, kDoubles, sums[1]);
    hn::StoreU(squared_b, kDoubles, sums[2]);
    hn::StoreU(products, kDoubles, sums[3]);
    hn::StoreU(largest, kDoubles, sums[4]);
    for (size_t i = 0; i < hn::Lanes(kDoubles); ++i) {
      total.squared_errors += sums[0][i];
      total.squared_a += sums[1][i];
      total.squared_b += sums[2][i];
      total.products += sums[3][i];
      total.largest_error = std::max(total.largest_error, sums[4][i]);
    }
  }
  return total;
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {
namespace {

HWY_EXPORT(sum_run);

}  // namespace

Differences sum_differences(const float* a, const float* b, size_t count, double absolute, double relative) {
  return HWY_DYNAMIC_DISPATCH(sum_run)(a, b, count, absolute, relative);
}

}  // namespace ferry
#endif
