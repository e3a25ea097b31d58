// ggml's make_qkx2_quants and make_qkx3_quants, with one block in each SIMD lane (see lanes-inl.h).
//
// They approximate a group of values as scale * code + minimum, with codes from 0 to `top_code` (ggml's nmax). The
// first guess spreads the group's range evenly over the codes. Each further candidate then takes three steps:
// 1. `aim` spreads the range over slightly more or fewer steps, which gives a multiplier (ggml's iscale).
// 2. `fit` rounds the values to codes with that multiplier, and solves for scale and minimum by weighted least squares.
// 3. `keep_if_better` measures the weighted error, and keeps the candidate if that is the least so far.
#if defined(FERRY_KERNELS_AFFINE_SEARCH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_KERNELS_AFFINE_SEARCH_INL_H
#undef FERRY_KERNELS_AFFINE_SEARCH_INL_H
#else
#define FERRY_KERNELS_AFFINE_SEARCH_INL_H
#endif

#include <hwy/highway.h>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

// Candidate i spreads a group's range over `top_code + first + step * i` steps. In ggml, `first` is rmin, `step` is
// rdelta and `count` is nstep + 1.
struct Sweep {
  float first;
  float step;
  int count;
};

enum class Loss : uint8_t { kSquared, kAbsolute };

// A fitted group: value = scale * code + minimum, where the minimum is at most 0.
struct AffineFit {
  Floats scale;
  Floats minimum;
  // The best candidate's codes are round(multiplier * (value - origin)).
  Floats multiplier;
  Floats origin;

  HWY_INLINE Ints code_of(Floats value, int top_code) const {
    return nearest_int(multiplier * (value - origin), 0, top_code);
  }
};

// Runs the search on two groups of `Size` values in each lane. Interleaving the two groups' sums hides the latency of
// each addition.
template <size_t Size, Loss Kind>
class AffineSearch {
 public:
  HWY_INLINE void start(const Floats* values, const Floats* weights, int top_code) {
    values_ = values;
    weights_ = weights;
    top_code_ = top_code;
    for (size_t k = 0; k < 2; ++k) groups_[k].start(values + k * Size, weights + k * Size);
    aim(static_cast<float>(top_code));
    assign_codes();
    for (Group& group : groups_) {
      group.trial_scale = splat(1) / group.trial_multiplier;
      group.trial_minimum = group.best.minimum;
    }
    measure();
    for (Group& group : groups_) group.keep_first();
  }

  // Trying a candidate is `aim`, `fit` and `keep_if_better`, in that order.
  HWY_INLINE void aim(float steps) {
    steps_ = steps;
    for (Group& group : groups_) group.trial_multiplier = splat(steps) / (group.range_end - group.best.minimum);
  }

  HWY_INLINE void fit() {
    assign_codes();
    for (Group& group : groups_) group.solve();
  }

  HWY_INLINE void keep_if_better() {
    measure();
    for (Group& group : groups_) group.keep_if_better();
  }

  HWY_INLINE const AffineFit& best(size_t group) const { return groups_[group].best; }

 private:
  struct Group {
    AffineFit best;
    Floats least_error;
    Floats lowest, highest, range_end, weight_sum, value_sum;
    Floats trial_multiplier, trial_scale, trial_minimum, trial_error;
    Floats code_sum, square_sum, product_sum, determinant;

    HWY_INLINE void start(const Floats* values, const Floats* weights) {
      Floats low = values[0];
      Floats high = values[0];
      Floats total_weight = weights[0];
      Floats total_value = weights[0] * values[0];
      for (size_t i = 1; i < Size; ++i) {
        low = lesser(low, values[i]);
        high = hn::Max(high, values[i]);
        total_weight = total_weight + weights[i];
        total_value = total_value + weights[i] * values[i];
      }
      lowest = low;
      highest = high;
      weight_sum = total_weight;
      value_sum = total_value;
      best.minimum = best.origin = lesser(low, splat(0));
      range_end = choose(high == best.minimum, splat(1), high);  // The 1 avoids a division by a range of 0.
    }

    // Makes the first guess the best so far. A constant group gets scale 0 and error 0, which no candidate beats.
    HWY_INLINE void keep_first() {
      const Mask constant = highest == best.minimum;
      best.multiplier = hn::IfThenZeroElse(constant, trial_multiplier);
      best.scale = hn::IfThenZeroElse(constant, trial_scale);
      least_error = hn::IfThenZeroElse(constant, trial_error);
    }

    // Solves for the scale and minimum by weighted least squares. A positive minimum is replaced by 0.
    HWY_INLINE void solve() {
      determinant = weight_sum * square_sum - code_sum * code_sum;
      const Floats free_minimum = (square_sum * value_sum - code_sum * product_sum) / determinant;
      const Floats free_scale = (weight_sum * product_sum - value_sum * code_sum) / determinant;
      const Mask pinned = free_minimum > splat(0);
      trial_minimum = hn::IfThenZeroElse(pinned, free_minimum);
      trial_scale = choose(pinned, product_sum / square_sum, free_scale);
    }

    HWY_INLINE void keep_if_better() {
      const Mask better = hn::And(determinant > splat(0), trial_error < least_error);
      least_error = choose(better, trial_error, least_error);
      best.multiplier = choose(better, trial_multiplier, best.multiplier);
      best.origin = choose(better, best.minimum, best.origin);
      best.scale = choose(better, trial_scale, best.scale);
      best.minimum = choose(better, trial_minimum, best.minimum);
    }
  };

  enum class Bounds : uint8_t { kNone, kBoth, kWrapping };

  // Rounds the values to codes, and computes the sums that `solve` needs. Each group's lowest and highest values decide
  // which loop runs: one with no clamping, one with plain clamping, or, for huge values, one that wraps around as
  // ggml's nearest_int does.
  HWY_INLINE void assign_codes() {
    Mask ordinary = hn::FirstN(kFloats, kLanes);
    Mask inside = ordinary;
    for (const Group& group : groups_) {
      const Floats low = group.trial_multiplier * (group.lowest - group.best.minimum);
      const Floats high = group.trial_multiplier * (group.highest - group.best.minimum);
      ordinary = hn::And(ordinary, hn::And(hn::And(low > splat(-0x1p21F), high < splat(0x1p21F)), hn::Le(low, high)));
      inside = hn::And(inside, low > splat(-0.5F));
    }
    if (HWY_UNLIKELY(!hn::AllTrue(kFloats, ordinary))) return assign_codes_within<Bounds::kWrapping>();
    if (steps_ < static_cast<float>(top_code_) + 0.45F && hn::AllTrue(kFloats, inside)) {
      return assign_codes_within<Bounds::kNone>();
    }
    assign_codes_within<Bounds::kBoth>();
  }

  template <Bounds Needed>
  HWY_INLINE void assign_codes_within() {
    const Floats* HWY_RESTRICT values = values_;
    const Floats* HWY_RESTRICT weights = weights_;
    const int top_code = top_code_;
    const Floats top = splat(static_cast<float>(top_code));
    const Floats multiplier[] = {groups_[0].trial_multiplier, groups_[1].trial_multiplier};
    const Floats origin[] = {groups_[0].best.minimum, groups_[1].best.minimum};
    Floats code_sum[] = {splat(0), splat(0)};
    Floats square_sum[] = {splat(0), splat(0)};
    Floats product_sum[] = {splat(0), splat(0)};
#pragma GCC unroll 2
    for (size_t i = 0; i < Size; ++i) {
      for (size_t k = 0; k < 2; ++k) {
        const Floats value = values[k * Size + i];
        Floats code = multiplier[k] * (value - origin[k]);
        if constexpr (Needed == Bounds::kWrapping) {
          code = to_floats(nearest_int(code, 0, top_code));
        } else {
          // The clamp compares bit patterns as integers, which more of the CPU's execution ports can do. That is valid
          // because non-negative floats sort as their bits do, and negative floats are negative as integers too.
          if constexpr (Needed == Bounds::kBoth)
            code = from_bits(hn::Min(hn::Max(bits_of(code), ints(0)), bits_of(top)));
          code = hn::Round(code);
        }
        codes_[k * Size + i] = code;
        const Floats weighted = weights[k * Size + i] * code;
        code_sum[k] = code_sum[k] + weighted;
        square_sum[k] = square_sum[k] + weighted * code;
        product_sum[k] = product_sum[k] + weighted * value;
      }
    }
    for (size_t k = 0; k < 2; ++k) {
      groups_[k].code_sum = code_sum[k];
      groups_[k].square_sum = square_sum[k];
      groups_[k].product_sum = product_sum[k];
    }
  }

  HWY_INLINE void measure() {
    const Floats scale[] = {groups_[0].trial_scale, groups_[1].trial_scale};
    const Floats minimum[] = {groups_[0].trial_minimum, groups_[1].trial_minimum};
    Floats error[] = {splat(0), splat(0)};
#pragma GCC unroll 4
    for (size_t i = 0; i < Size; ++i) {
      for (size_t k = 0; k < 2; ++k) {
        const Floats miss = scale[k] * codes_[k * Size + i] + minimum[k] - values_[k * Size + i];
        error[k] = error[k] + weights_[k * Size + i] * (Kind == Loss::kSquared ? miss * miss : hn::Abs(miss));
      }
    }
    for (size_t k = 0; k < 2; ++k) groups_[k].trial_error = error[k];
  }

  Floats codes_[2 * Size];
  Group groups_[2];
  const Floats* values_;
  const Floats* weights_;
  int top_code_;
  float steps_;
};

inline constexpr size_t kGroupsInStep = 4;

// Fits each group of `Size` values. `count` must be a multiple of kGroupsInStep * Size. Loss::kAbsolute corresponds to
// ggml's use_mad.
template <size_t Size, Loss Kind = Loss::kSquared>
HWY_NOINLINE void fit_affine(const Floats* values, const Floats* weights, size_t count, int top_code, Sweep sweep,
                             AffineFit* fits) {
  for (size_t first = 0; first < count; first += kGroupsInStep * Size, fits += kGroupsInStep) {
    // Each step of a search waits for the previous step's divisions, so two searches take turns.
    AffineSearch<Size, Kind> searches[2];
    const auto steps = [&](int i) {
      return sweep.first + sweep.step * static_cast<float>(i) + static_cast<float>(top_code);
    };
    for (size_t k = 0; k < 2; ++k) {
      searches[k].start(values + first + 2 * k * Size, weights + first + 2 * k * Size, top_code);
      searches[k].aim(steps(0));
    }
    for (int i = 0; i < sweep.count; ++i) {
#pragma GCC unroll 1
      for (auto& search : searches) search.fit();
#pragma GCC unroll 1
      for (auto& search : searches) {
        search.keep_if_better();
        search.aim(steps(i + 1));
      }
    }
    for (size_t k = 0; k < kGroupsInStep; ++k) fits[k] = searches[k / 2].best(k % 2);
  }
}

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
