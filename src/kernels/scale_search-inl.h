// ggml's searches for the scale of a group that has no minimum, with one block in each SIMD lane (see lanes-inl.h).
//
// Each value x, of weight w, is approximated as scale * l for an integer level l. For given levels, the best scale is
// sum(w x l) / sum(w l l), and it lowers the squared error by sum(w x l)^2 / sum(w l l), which is called the gain here.
// The searches look for the levels with the greatest gain in two ways. They round the values under several multipliers
// (ggml's iscale), or they move one level at a time while that raises the gain.
//
//   fit_symmetric           make_qx_quants   tries multipliers
//   fit_symmetric_by_moves  make_q3_quants   moves levels
//   fit_unsigned            make_qp_quants   tries multipliers, and then moves levels
#if defined(FERRY_KERNELS_SCALE_SEARCH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_KERNELS_SCALE_SEARCH_INL_H
#undef FERRY_KERNELS_SCALE_SEARCH_INL_H
#else
#define FERRY_KERNELS_SCALE_SEARCH_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

// A group whose magnitudes are all below this bound (ggml's GROUP_MAX_EPS) counts as zeros.
inline constexpr float kNegligible = 1e-15F;

// The two weighted sums from which least squares gives the best scale for a set of levels.
struct Correlation {
  Floats product;  // The sum of weight * value * level (ggml's sumlx).
  Floats square;   // The sum of weight * level * level (ggml's suml2).

  // Use this in place of `Correlation{}`, which leaves Highway's NEON vectors uninitialized.
  static HWY_INLINE Correlation zero() { return {splat(0), splat(0)}; }

  HWY_INLINE void operator+=(const Correlation& term) {
    product = product + term.product;
    square = square + term.square;
  }

  HWY_INLINE void add(Floats weight, Floats weighted_value, Floats level) {
    *this += {weighted_value * level, weight * level * level};
  }

  HWY_INLINE Floats scale() const { return hn::IfThenZeroElse(square == splat(0), product / square); }
};

// Keeps the scale of the candidate with the greatest gain.
class BestScale {
 public:
  HWY_INLINE explicit BestScale(const Correlation& first) : scale_(first.scale()), gain_(scale_ * first.product) {}
  HWY_INLINE BestScale(Floats scale, Floats gain) : scale_(scale), gain_(gain) {}

  // Returns the lanes in which this candidate is the best so far.
  HWY_INLINE Mask offer(const Correlation& sums) {
    const Mask better = hn::And(sums.square > splat(0), sums.product * sums.product > gain_ * sums.square);
    const Floats own = sums.product / sums.square;
    scale_ = choose(better, own, scale_);
    gain_ = choose(better, own * sums.product, gain_);
    return better;
  }

  HWY_INLINE Floats scale() const { return scale_; }

 private:
  Floats scale_;
  Floats gain_;
};

// A group's peak: its value of the largest magnitude, with its sign. If that is below kNegligible, `value` is 1
// instead, so that the search can divide by it.
struct Peak {
  Mask negligible;
  Floats value;

  HWY_INLINE Peak(const Floats* values, size_t count) : value(peak_of(values, count)) {
    negligible = hn::Abs(value) < splat(kNegligible);
    value = choose(negligible, splat(1), value);
  }
};

// A fitted group: value = scale * (code - half), for codes below 2 * half. `half` is ggml's nmax.
struct SymmetricFit {
  Floats scale;
  Floats multiplier;  // The best candidate's multiplier. It is 0 for a negligible group, whose codes are 0.

  HWY_INLINE Ints code_of(Floats value, int half) const {
    return choose(multiplier == splat(0), ints(0), nearest_int(multiplier * value, -half, half - 1) + ints(half));
  }
};

// Rounds a group to levels under each of `Count` multipliers, and computes each Correlation. Every multiplier * value
// must have a magnitude below 2^22. Levels are clamped at -half only if `MayUndershoot` is true.
template <size_t Size, size_t Count, bool MayUndershoot>
HWY_INLINE void correlate(const Floats* values, const Floats* weights, int half, const Floats* multipliers,
                          Correlation* out) {
  const Ints top = bits_of(splat(static_cast<float>(half - 1)));
  const Floats bottom = splat(static_cast<float>(-half));
  Correlation sums[Count];
  for (Correlation& own : sums) own = Correlation::zero();
#pragma GCC unroll 2
  for (size_t i = 0; i < Size; ++i) {
    const Floats weighted_value = weights[i] * values[i];
    for (size_t k = 0; k < Count; ++k) {
      Floats level = from_bits(hn::Min(bits_of(multipliers[k] * values[i]), top));
      if constexpr (MayUndershoot) level = hn::Max(level, bottom);
      sums[k].add(weights[i], weighted_value, hn::Round(level));
    }
  }
  std::copy_n(sums, Count, out);
}

// This is ggml's make_qx_quants. Its first multiplier maps the group's peak to the level -half. The other 18 map the
// peak to points up to 0.9 above or below that level, in steps of 0.1.
template <size_t Size>
HWY_NOINLINE SymmetricFit fit_symmetric(const Floats* values, const Floats* weights, int half) {
  constexpr int kTenths[] = {0, -9, -8, -7, -6, -5, -4, -3, -2, -1, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  constexpr size_t kCount = std::size(kTenths);
  const Peak peak(values, Size);
  Floats multipliers[kCount];
  for (size_t k = 0; k < kCount; ++k) {
    multipliers[k] = splat(-(static_cast<float>(half) + 0.1F * static_cast<float>(kTenths[k]))) / peak.value;
  }

  // Two or three multipliers are tried at a time, so that their sums overlap with each other and with the comparison of
  // the previous batch. Only the last five multipliers can round a value to a level below -half.
  Correlation sums[3];
  correlate<Size, 2, false>(values, weights, half, multipliers, sums);
  BestScale best(sums[0]);
  Floats multiplier = choose(best.offer(sums[1]), multipliers[1], multipliers[0]);
  const auto offer = [&](size_t first, size_t count) HWY_ATTR {
    for (size_t k = 0; k < count; ++k) multiplier = choose(best.offer(sums[k]), multipliers[first + k], multiplier);
  };
#pragma GCC unroll 1
  for (size_t first = 2; first < 14; first += 3) {
    correlate<Size, 3, false>(values, weights, half, multipliers + first, sums);
    offer(first, 3);
  }
  correlate<Size, 3, true>(values, weights, half, multipliers + 14, sums);
  offer(14, 3);
  correlate<Size, 2, true>(values, weights, half, multipliers + 17, sums);
  offer(17, 2);
  return {hn::IfThenZeroElse(peak.negligible, best.scale()), hn::IfThenZeroElse(peak.negligible, multiplier)};
}

// A proposed change of one value's level. `others` is the group's sums without that value. `target` is the unrounded
// level that fits the value best under the scale that `others` gives.
struct Move {
  Correlation others;
  Floats target;
};

HWY_INLINE Move propose_move(Floats value, Floats weight, Floats level, const Correlation& sums) {
  const Correlation others{sums.product - weight * value * level, sums.square - weight * level * level};
  return {others, value * others.square / others.product};
}

// Makes the move in the lanes where it raises the gain, and returns those lanes. A signed level is clamped to the range
// from `-top - 1` to `top`. As in ggml, an unsigned level is clamped only at `top`, and only its low byte is kept.
template <bool Signed>
HWY_INLINE Mask try_move(const Move& move, Floats value, Floats weight, int top, Floats& level, Correlation& sums) {
  const Correlation& others = move.others;
  Ints nearest = hn::Min(nearest_int(move.target), ints(top));
  if constexpr (Signed) nearest = hn::Max(nearest, ints(-top - 1));
  const Floats moved = to_floats(nearest);
  Correlation trial = others;
  trial.add(weight, weight * value, moved);

  const Mask defined = hn::And(others.product > splat(0), (Signed ? trial.square : others.square) > splat(0));
  const Mask gains = trial.product * trial.product * sums.square > sums.product * sums.product * trial.square;
  const Mask better = hn::AndNot(moved == level, hn::And(defined, gains));
  level = choose(better, Signed ? moved : to_floats(hn::And(nearest, ints(255))), level);
  sums = {choose(better, trial.product, sums.product), choose(better, trial.square, sums.square)};
  return better;
}

// Tries to move each value's level in turn, for five rounds or until no level moves. Each move depends on the previous
// move in its group, so the `Groups` groups are interleaved to hide that latency.
template <size_t Size, size_t Groups, bool Signed>
HWY_INLINE void improve_levels(const Floats* values, const Floats* weights, int top, Floats* levels,
                               Correlation* sums) {
  // A group is finished once a whole round has passed since its last move.
  size_t moving[Groups];
  size_t last_step[Groups];
  size_t count = Groups;
  for (size_t group = 0; group < Groups; ++group) {
    moving[group] = group;
    last_step[group] = Size;
  }
  for (size_t step = 0; step < 5 * Size && count > 0; ++step) {
    Move moves[Groups];
    for (size_t k = 0; k < count; ++k) {
      const size_t at = moving[k] * Size + step % Size;
      moves[k] = propose_move(values[at], weights[at], levels[at], sums[moving[k]]);
    }
    for (size_t k = 0; k < count; ++k) {
      const size_t group = moving[k];
      const size_t at = group * Size + step % Size;
      const Mask moved = try_move<Signed>(moves[k], values[at], weights[at], top, levels[at], sums[group]);
      last_step[group] = std::max(last_step[group], (step + Size + 1) * !hn::AllFalse(kFloats, moved));
    }
    if (step % 4 != 3) continue;
    const size_t before = std::exchange(count, 0);
    for (size_t k = 0; k < before; ++k) {
      moving[count] = moving[k];
      count += step + 1 < last_step[moving[k]];
    }
  }
}

// This is ggml's make_q3_quants, for `Groups` groups. It maps the peak to -half, rounds, and then moves levels.
template <size_t Size, size_t Groups>
HWY_NOINLINE void fit_symmetric_by_moves(const Floats* values, const Floats* weights, int half, Floats* scales,
                                         Ints* codes) {
  Floats levels[Groups * Size];
  Correlation sums[Groups];
  Mask negligible[Groups];
  for (size_t group = 0; group < Groups; ++group) {
    const Peak peak(values + group * Size, Size);
    const Floats multiplier = splat(static_cast<float>(-half)) / peak.value;
    auto own = Correlation::zero();
    for (size_t at = group * Size; at < (group + 1) * Size; ++at) {
      levels[at] = hn::Round(hn::Min(multiplier * values[at], splat(static_cast<float>(half - 1))));
      own.add(weights[at], weights[at] * values[at], levels[at]);
    }
    sums[group] = own;
    negligible[group] = peak.negligible;
  }
  improve_levels<Size, Groups, true>(values, weights, half - 1, levels, sums);
  for (size_t group = 0; group < Groups; ++group) {
    scales[group] =
        hn::IfThenElseZero(hn::AndNot(negligible[group], sums[group].square > splat(0)), sums[group].scale());
    for (size_t at = group * Size; at < (group + 1) * Size; ++at) {
      codes[at] = choose(negligible[group], ints(0), nearest_int(levels[at]) + ints(half));
    }
  }
}

// This is ggml's make_qp_quants. It fits values that are not negative as scale * code, with codes up to `top`, and
// returns the scale. As in ggml, a negative value leaves a code above `top`.
template <size_t Size>
HWY_NOINLINE Floats fit_unsigned(const Floats* values, const Floats* weights, int top, Ints* codes) {
  Floats largest = splat(0);
  for (size_t i = 0; i < Size; ++i) largest = greater(largest, values[i]);
  const Mask negligible = largest < splat(kNegligible);
  largest = choose(negligible, splat(1), largest);

  Floats multiplier = splat(0);
  Floats least_error = splat(0);
  for (const int tenths : {0, -4, -3, -2, -1, 1, 2, 3, 4}) {
    const Floats trial = splat(0.1F * static_cast<float>(tenths) + static_cast<float>(top)) / largest;
    const Floats scale = splat(1) / trial;
    Floats error = splat(0);
    for (size_t i = 0; i < Size; ++i) {
      const Ints nearest = nearest_int(trial * values[i]);
      const Ints code = tenths == 0 ? hn::And(nearest, ints(255)) : hn::Min(nearest, ints(top));
      const Floats miss = values[i] - scale * to_floats(code);
      error = error + weights[i] * miss * miss;
    }
    const Mask better = tenths == 0 ? hn::FirstN(kFloats, kLanes) : error < least_error;
    least_error = choose(better, error, least_error);
    multiplier = choose(better, trial, multiplier);
  }

  Floats levels[Size];
  auto sums = Correlation::zero();
  for (size_t i = 0; i < Size; ++i) {
    const Ints code = hn::Min(nearest_int(multiplier * values[i]), ints(top));
    sums.add(weights[i], weights[i] * values[i], to_floats(code));
    levels[i] = to_floats(hn::And(code, ints(255)));
  }
  improve_levels<Size, 1, false>(values, weights, top, levels, &sums);
  for (size_t i = 0; i < Size; ++i) codes[i] = choose(negligible, ints(0), nearest_int(levels[i]));
  return hn::IfThenZeroElse(negligible, sums.scale());
}

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
