// The search for the scale and minimum of a group of weights, with one group in each SIMD lane.
//
// ggml's search (make_qkx2_quants) is scalar because its sums are ordered. Here each lane does the same operations in
// the same order on a group of its own, and branches become masks, so the results are the same to the bit. That rules
// out fused multiply-adds and any reassociation.
#if defined(FERRY_KERNELS_SCALE_SEARCH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_KERNELS_SCALE_SEARCH_INL_H
#undef FERRY_KERNELS_SCALE_SEARCH_INL_H
#else
#define FERRY_KERNELS_SCALE_SEARCH_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>

#include "kernels/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

constexpr hn::CappedTag<float, 16> kFloats;
constexpr hn::RebindToSigned<decltype(kFloats)> kInts;
constexpr size_t kLanes = hn::MaxLanes(kFloats);
using Floats = hn::Vec<decltype(kFloats)>;
using Ints = hn::Vec<decltype(kInts)>;

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }

// ggml's nearest_int. It rounds to nearest even below 2^22, and above that wraps in a way that has to be kept too.
HWY_INLINE Ints nearest_int(Floats value) {
  const Ints bits = hn::BitCast(kInts, hn::Add(value, splat(0x1.8p23F)));
  return hn::Sub(hn::And(bits, hn::Set(kInts, 0x7FFFFF)), hn::Set(kInts, 0x400000));
}

HWY_INLINE Ints nearest_code(Floats value, int top_code) {
  return hn::Min(hn::Max(nearest_int(value), hn::Zero(kInts)), hn::Set(kInts, top_code));
}

// Element i of `kLanes` groups, for each i.
template <size_t Size>
struct Groups {
  HWY_ALIGN float rows[Size][kLanes];

  HWY_INLINE Floats operator[](size_t i) const { return hn::Load(kFloats, rows[i]); }
  HWY_INLINE void set(size_t i, Floats value) { hn::Store(value, kFloats, rows[i]); }

  // From consecutive groups.
  HWY_INLINE void load(const float* values) {
    for (size_t lane = 0; lane < kLanes; lane += 4) {
      for (size_t i = 0; i < Size; i += 4) {
        transpose_square<float>(values + lane * Size + i, Size * sizeof(float), &rows[i][lane], sizeof rows[0]);
      }
    }
  }
};

// Finds, for each group, the scale and the minimum (at most 0) with which `scale * code + minimum` has the least
// weighted squared error, among candidates that spread the group over slightly more or fewer steps than there are
// codes.
//
// Fill `values` and `weights`; call `start`; then for each candidate `assign_codes`, `fit` and `keep_if_better`. Each
// of those waits on the one before, so run several searches in step to keep the processor busy.
template <size_t Size, int TopCode>
class AffineSearch {
 public:
  Groups<Size> values;
  Groups<Size> weights;

  Floats scale;
  Floats minimum;
  // The best candidate's codes are nearest_code(multiplier * (value - origin)).
  Floats multiplier;
  Floats origin;

  HWY_INLINE void start() {
    lowest_ = highest_ = values[0];
    weight_sum_ = weights[0];
    value_sum_ = hn::Mul(weights[0], values[0]);
    for (size_t i = 1; i < Size; ++i) {
      lowest_ =
          hn::IfThenElse(hn::Lt(values[i], lowest_), values[i], lowest_);  // Unlike Min, keeps the first zero's sign.
      highest_ = hn::Max(values[i], highest_);
      weight_sum_ = hn::Add(weight_sum_, weights[i]);
      value_sum_ = hn::Add(value_sum_, hn::Mul(weights[i], values[i]));
    }
    minimum = hn::IfThenZeroElse(hn::Gt(lowest_, splat(0)), lowest_);
    origin = minimum;

    // A constant group gets scale 0, and an error that nothing beats. Its range is a stand-in that keeps it finite.
    const auto constant = hn::Eq(highest_, minimum);
    range_end_ = hn::IfThenElse(constant, splat(1), highest_);
    assign_codes(static_cast<float>(TopCode));
    multiplier = hn::IfThenZeroElse(constant, candidate_multiplier_);
    scale = hn::IfThenZeroElse(constant, hn::Div(splat(1), candidate_multiplier_));
    least_error_ = hn::IfThenZeroElse(constant, error_of(scale, minimum));
  }

  // Spreads each group's range over `steps`.
  HWY_INLINE void assign_codes(float steps) {
    candidate_multiplier_ = hn::Div(splat(steps), hn::Sub(range_end_, minimum));
    // The codes rise with the values, so a group's two ends show which bounds can be met.
    const Floats low = hn::Mul(candidate_multiplier_, hn::Sub(lowest_, minimum));
    const Floats high = hn::Mul(candidate_multiplier_, hn::Sub(highest_, minimum));
    const auto ordinary =
        hn::And(hn::And(hn::Gt(low, splat(-0x1p21F)), hn::Lt(high, splat(0x1p21F))), hn::Le(low, high));
    if (HWY_UNLIKELY(!hn::AllTrue(kFloats, ordinary))) return assign_codes_by<Bounds::kWrapping>();
    if (steps < TopCode + 0.45F && hn::AllTrue(kFloats, hn::Gt(low, splat(-0.5F))))
      return assign_codes_by<Bounds::kNone>();
    assign_codes_by<Bounds::kBoth>();
  }

  // Weighted least squares for those codes.
  HWY_INLINE void fit() {
    const Floats determinant = hn::Sub(hn::Mul(weight_sum_, square_sum_), hn::Mul(code_sum_, code_sum_));
    const Floats free_scale = hn::Sub(hn::Mul(weight_sum_, product_sum_), hn::Mul(value_sum_, code_sum_));
    const Floats free_minimum = hn::Sub(hn::Mul(square_sum_, value_sum_), hn::Mul(code_sum_, product_sum_));
    candidate_minimum_ = hn::Div(free_minimum, determinant);
    const auto pinned = hn::Gt(candidate_minimum_, splat(0));
    candidate_minimum_ = hn::IfThenZeroElse(pinned, candidate_minimum_);
    candidate_scale_ =
        hn::Div(hn::IfThenElse(pinned, product_sum_, free_scale), hn::IfThenElse(pinned, square_sum_, determinant));
    determinant_ = determinant;
  }

  HWY_INLINE void keep_if_better() {
    const Floats error = error_of(candidate_scale_, candidate_minimum_);
    const auto better = hn::And(hn::Gt(determinant_, splat(0)), hn::Lt(error, least_error_));
    least_error_ = hn::IfThenElse(better, error, least_error_);
    multiplier = hn::IfThenElse(better, candidate_multiplier_, multiplier);
    origin = hn::IfThenElse(better, minimum, origin);
    scale = hn::IfThenElse(better, candidate_scale_, scale);
    minimum = hn::IfThenElse(better, candidate_minimum_, minimum);
  }

 private:
  enum class Bounds : uint8_t { kNone, kBoth, kWrapping };

  template <Bounds Needed>
  HWY_INLINE void assign_codes_by() {
    const Floats factor = candidate_multiplier_;
    const Floats base = minimum;
    Floats code_sum = splat(0);
    Floats square_sum = splat(0);
    Floats product_sum = splat(0);
#pragma GCC unroll 4
    for (size_t i = 0; i < Size; ++i) {
      const Floats value = values[i];
      Floats code = hn::Mul(factor, hn::Sub(value, base));
      if constexpr (Needed == Bounds::kWrapping) {
        code = hn::ConvertTo(kFloats, nearest_code(code, TopCode));
      } else {
        if constexpr (Needed == Bounds::kBoth) code = hn::Min(hn::Max(code, splat(0)), splat(TopCode));
        code = hn::Round(code);
      }
      codes_.set(i, code);
      const Floats weighted = hn::Mul(weights[i], code);
      code_sum = hn::Add(code_sum, weighted);
      square_sum = hn::Add(square_sum, hn::Mul(weighted, code));
      product_sum = hn::Add(product_sum, hn::Mul(weighted, value));
    }
    code_sum_ = code_sum;
    square_sum_ = square_sum;
    product_sum_ = product_sum;
  }

  HWY_INLINE Floats error_of(Floats trial_scale, Floats trial_minimum) const {
    Floats error = splat(0);
#pragma GCC unroll 4
    for (size_t i = 0; i < Size; ++i) {
      const Floats miss = hn::Sub(hn::Add(hn::Mul(trial_scale, codes_[i]), trial_minimum), values[i]);
      error = hn::Add(error, hn::Mul(weights[i], hn::Mul(miss, miss)));
    }
    return error;
  }

  Groups<Size> codes_;
  Floats lowest_, highest_, range_end_, weight_sum_, value_sum_, least_error_;
  Floats code_sum_, square_sum_, product_sum_, determinant_;
  Floats candidate_multiplier_, candidate_scale_, candidate_minimum_;
};

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
