// Plain scalar encoders for IQ1, IQ2 and IQ3. They try every candidate and every neighbour, one at a time.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "encodings/ggml_tables.h"
#include "scalar_job.h"

namespace ferry::test {
namespace {

using Levels = std::vector<int>;

class ScalarGrid {
 public:
  template <class Entry, size_t Size>
  ScalarGrid(const std::array<Entry, Size>& entries, size_t distances) : distances_(distances) {
    const std::span bytes(reinterpret_cast<const int8_t*>(entries.data()), sizeof entries);
    const std::set<int8_t> distinct(bytes.begin(), bytes.end());
    points_.resize(Size);
    for (size_t i = 0; i < bytes.size(); ++i)
      points_[i / sizeof(Entry)].push_back(static_cast<int>(std::distance(distinct.begin(), distinct.find(bytes[i]))));
  }

  size_t dimensions() const { return points_[0].size(); }
  const Levels& operator[](size_t index) const { return points_[index]; }

  // Returns the index of `point`, or else of its neighbour with the least error. `number` gives a level's meaning.
  template <class Number>
  size_t nearest(const Levels& point, Values values, Values weights, float scale, Number number) {
    const std::vector<size_t>& listed = neighbours(point);
    const auto error = [&](size_t index) {
      return sum_over(point.size(), [&](size_t i) {
        const float miss = scale * number(points_[index][i]) - values[i];
        return weights[i] * miss * miss;
      });
    };
    return *std::ranges::min_element(listed, {}, error);
  }

 private:
  const std::vector<size_t>& neighbours(const Levels& point) {
    std::vector<size_t>& listed = neighbours_[point];
    if (!listed.empty()) return listed;
    std::map<int, std::vector<size_t>> by_distance;
    for (size_t index = 0; index < points_.size(); ++index) {
      int square = 0;
      for (size_t i = 0; i < point.size(); ++i)
        square += (points_[index][i] - point[i]) * (points_[index][i] - point[i]);
      by_distance[square].push_back(index);
    }
    auto shell = by_distance.begin();
    for (size_t left = shell->first == 0 ? 1 : distances_; left > 0; --left, ++shell)
      listed.insert(listed.end(), shell->second.begin(), shell->second.end());
    return listed;
  }

  size_t distances_;
  std::vector<Levels> points_;
  std::map<Levels, std::vector<size_t>> neighbours_;
};

struct Sums {
  float product = 0;
  float square = 0;

  // If these sums beat `gain`, this updates it and `scale`.
  bool improve(float& gain, float& scale) const {
    if (!(square > 0 && product * product > gain * square)) return false;
    scale = product / square;
    gain = scale * product;
    return true;
  }
};

struct GroupFit {
  float scale = 0;
  bool skipped = true;
  std::vector<size_t> indexes = {};
  std::vector<int> signs = {};  // In IQ1, an item is 1 if that point is shifted down.
  int code = 0;
};

// Gives each group the code of its scale, and returns the unit of those codes.
float code_scales(std::vector<GroupFit>& fits, int top) {
  const float unit = std::ranges::max(fits, {}, &GroupFit::scale).scale / static_cast<float>(2 * top + 1);
  for (GroupFit& fit : fits) fit.code = std::clamp(ggml_round(0.5F * (1 / unit * fit.scale - 1)), 0, top);
  return unit;
}

bool has_no_scale(const std::vector<GroupFit>& fits) {
  return std::ranges::all_of(fits, [](const GroupFit& fit) { return fit.scale == 0; });
}

// Sets `width` bits from bit `first` of the bytes that start at `offset`.
void put_bits(const Job& job, size_t offset, size_t first, size_t width, size_t bits) {
  for (size_t i = 0; i < width; ++i) job.put(offset + (first + i) / 8, (first + i) % 8, 1, static_cast<int>(bits >> i));
}

// ---- IQ2 and IQ3

struct SignedType {
  ScalarGrid grid;
  size_t group_size;
  int steps;
  float step;
  bool even_signs;
  float negligible;
  bool is_iq2_xxs = false;
  bool is_iq3_s = false;
};

float odd_number(int level) { return static_cast<float>(2 * level + 1); }

class SignedGroup {
 public:
  SignedGroup(SignedType& type, Values values, Values weights)
      : type_(type), size_(type.grid.dimensions()), top_(size_ == 4 ? 7 : 2), weights_(weights) {
    for (size_t first = 0; first < values.size(); first += 8) take_signs(values.subspan(first, 8), first);
    for (const float weight : weights) roots_.push_back(std::sqrt(weight));
  }

  GroupFit fit() {
    GroupFit fit{.indexes = std::vector<size_t>(magnitudes_.size() / size_), .signs = std::vector<int>(signs_.size())};
    float peak = std::ranges::max(magnitudes_);
    if (peak < type_.negligible) return fit;
    float scale = peak / odd_number(top_);
    if (type_.is_iq2_xxs) {
      scale = fit_unsigned(magnitudes_, weights_, 4).scale;
      peak = scale * 3;
      if (peak <= 0) return fit;
    }
    std::vector<bool> moved(fit.indexes.size(), type_.is_iq3_s);
    sweep(peak, scale, fit.indexes, moved);
    if (scale > 0 && (type_.is_iq2_xxs || std::count(moved.begin(), moved.end(), true) != 0)) {
      for (size_t k = 0; k < moved.size(); ++k) {
        if (moved[k] || type_.is_iq2_xxs || type_.is_iq3_s) fit.indexes[k] = nearest(k, 1 / scale, scale);
      }
      if (const Sums sums = sums_of(fit.indexes); sums.square > 0) scale = sums.product / sums.square;
    }
    for (size_t i = 0; i < signs_.size(); ++i) fit.signs[i] = scale < 0 ? signs_[i] ^ 255 : signs_[i];
    fit.scale = std::abs(scale);
    fit.skipped = false;
    return fit;
  }

 private:
  void take_signs(Values eight, size_t first) {
    int signs = 0;
    Floats costs;
    for (size_t i = 0; i < 8; ++i) {
      signs |= eight[i] < 0 ? 1 << i : 0;
      costs.push_back(weights_[first + i] * eight[i] * eight[i]);
    }
    if (type_.even_signs && std::ranges::count_if(eight, [](float value) { return value < 0; }) % 2 == 1)
      signs ^= 1 << (std::ranges::min_element(costs) - costs.begin());
    for (size_t i = 0; i < 8; ++i) magnitudes_.push_back((signs >> i & 1) != 0 ? -eight[i] : eight[i]);
    signs_.push_back(signs);
  }

  void sweep(float peak, float& scale, std::vector<size_t>& best, std::vector<bool>& moved) {
    float gain = 0;
    for (int step = -type_.steps; step <= type_.steps; ++step) {
      const float multiplier = (odd_number(top_) + static_cast<float>(step) * type_.step) / peak;
      std::vector<size_t> indexes(best.size());
      for (size_t k = 0; k < best.size(); ++k) indexes[k] = nearest(k, multiplier, 1 / multiplier);
      if (!sums_of(indexes).improve(gain, scale)) continue;
      best = indexes;
      for (size_t k = 0; k < best.size(); ++k) moved[k] = type_.grid[best[k]] != rounded(k, multiplier);
    }
  }

  Levels rounded(size_t k, float multiplier) const {
    Levels point;
    for (const float value : Values(magnitudes_).subspan(k * size_, size_))
      point.push_back(std::clamp(ggml_round(0.5F * (multiplier * value - 1)), 0, top_));
    return point;
  }

  size_t nearest(size_t k, float multiplier, float scale) {
    return type_.grid.nearest(rounded(k, multiplier), Values(magnitudes_).subspan(k * size_),
                              Values(roots_).subspan(k * size_), scale, odd_number);
  }

  Sums sums_of(const std::vector<size_t>& indexes) const {
    Sums sums;
    for (size_t i = 0; i < magnitudes_.size(); ++i) {
      const float number = odd_number(type_.grid[indexes[i / size_]][i % size_]);
      sums.product += weights_[i] * magnitudes_[i] * number;
      sums.square += weights_[i] * number * number;
    }
    return sums;
  }

  SignedType& type_;
  size_t size_;
  int top_;
  Values weights_;
  Floats magnitudes_;
  Floats roots_;
  std::vector<int> signs_;
};

// Fits a block's groups, and writes its scale.
std::vector<GroupFit> fit_signed(SignedType& type, const Job& job, const Floats& weights, float correction) {
  std::vector<GroupFit> fits;
  for (size_t first = 0; first < 256; first += type.group_size) {
    const Values values = job.values.subspan(first, type.group_size);
    fits.push_back(SignedGroup(type, values, Values(weights).subspan(first, type.group_size)).fit());
  }
  put_half(code_scales(fits, 15) * correction, job.out);
  return fits;
}

void put_signs_and_code(const Job& job, size_t offset, const GroupFit& fit) {
  for (size_t k = 0; k < 4; ++k) put_bits(job, offset, 7 * k, 7, static_cast<size_t>(fit.signs[k]));
  job.put(offset + 3, 4, 4, fit.code);
}

// ---- IQ1

ScalarGrid& ternary_grid() {
  static ScalarGrid grid(kIq1Grid, 3);
  return grid;
}

float ternary_number(int level, int is_down) {
  return static_cast<float>(level - 1) + (is_down != 0 ? -0.125F : 0.125F);
}

// A way to cut a sorted group into three levels, with a shift for each half of the group.
struct Cuts {
  size_t first;
  size_t second;
  int shifts;

  int level_at(size_t rank) const { return rank < first ? 0 : rank < second ? 1 : 2; }
  int is_down(size_t position, size_t size) const { return shifts >> (position < size / 2 ? 1 : 0) & 1; }
};

class TernaryGroup {
 public:
  TernaryGroup(Values values, Values weights) : values_(values), weights_(weights), order_(values.size()) {
    std::iota(order_.begin(), order_.end(), size_t{0});
    std::ranges::stable_sort(order_, {}, [&](size_t i) { return values[i]; });
    for (const size_t i : order_)
      before_.push_back({before_.back().product + weights[i] * values[i], before_.back().square + weights[i]});
  }

  GroupFit fit(float negligible) const {
    const size_t size = values_.size();
    GroupFit fit{.indexes = std::vector<size_t>(size / 8), .signs = std::vector<int>(size / 8)};
    float scale = 0;
    const std::optional<Cuts> cuts = best_cuts(scale);
    if (!cuts || std::abs(peak_of(values_)) < negligible) return fit;
    Levels levels(size);
    for (size_t rank = 0; rank < size; ++rank)
      levels[order_[rank]] = scale < 0 ? 2 - cuts->level_at(rank) : cuts->level_at(rank);
    fit.scale = std::abs(scale);
    bool moved = false;
    for (size_t k = 0; k < size / 8; ++k) {
      fit.signs[k] = cuts->is_down(8 * k, size) ^ (scale < 0 ? 1 : 0);
      const Levels point(&levels[8 * k], &levels[8 * k] + 8);
      fit.indexes[k] = ternary_grid().nearest(point, values_.subspan(8 * k), weights_.subspan(8 * k), fit.scale,
                                              [&](int level) { return ternary_number(level, fit.signs[k]); });
      moved = moved || ternary_grid()[fit.indexes[k]] != point;
    }
    Sums sums;
    add_to(sums, fit, 1);
    if (moved && sums.product > 0 && sums.square > 0) fit.scale = sums.product / sums.square;
    return fit;
  }

  void add_to(Sums& sums, const GroupFit& fit, float factor) const {
    for (size_t i = 0; i < values_.size(); ++i)
      add(sums, i, ternary_number(ternary_grid()[fit.indexes[i / 8]][i % 8], fit.signs[i / 8]) * factor);
  }

 private:
  void add(Sums& sums, size_t i, float number) const {
    sums.product += weights_[i] * number * values_[i];
    sums.square += weights_[i] * number * number;
  }

  std::optional<Cuts> best_cuts(float& scale) const {
    const size_t size = values_.size();
    std::optional<Cuts> best;
    float gain = -std::numeric_limits<float>::max();
    for (size_t first = 0; first <= size; ++first) {
      for (size_t second = first; second <= size; ++second) {
        for (int shifts = 0; shifts < 4; shifts += size == 32 ? 3 : 1) {
          const Cuts cuts{first, second, shifts};
          if ((size == 32 ? sum_by_ranges(cuts) : sum_by_values(cuts)).improve(gain, scale)) best = cuts;
        }
      }
    }
    return best;
  }

  Sums sum_by_ranges(const Cuts& cuts) const {
    const size_t bounds[] = {0, cuts.first, cuts.second, values_.size()};
    Sums sums;
    for (int level = 0; level < 3; ++level) {
      const float number = ternary_number(level, cuts.shifts);
      sums.product += (before_[bounds[level + 1]].product - before_[bounds[level]].product) * number;
      sums.square += (before_[bounds[level + 1]].square - before_[bounds[level]].square) * number * number;
    }
    return sums;
  }

  Sums sum_by_values(const Cuts& cuts) const {
    Sums sums;
    for (size_t rank = 0; rank < order_.size(); ++rank)
      add(sums, order_[rank], ternary_number(cuts.level_at(rank), cuts.is_down(order_[rank], order_.size())));
    return sums;
  }

  Values values_;
  Values weights_;
  std::vector<size_t> order_;
  std::vector<Sums> before_ = {{}};  // The running sums of weight * value and of weight, in sorted order.
};

}  // namespace

void iq1_s(const Job& job) {
  const Floats weights = job.weights(job.twice_mean_square());
  std::vector<GroupFit> fits;
  for (size_t first = 0; first < 256; first += 32)
    fits.push_back(TernaryGroup(job.values.subspan(first, 32), Values(weights).subspan(first, 32)).fit(1e-12F));
  put_half(code_scales(fits, 7) * 1.125F, job.out);
  for (size_t i = 0; i < 32; ++i) {
    const GroupFit& fit = fits[i / 4];
    put_bits(job, 2 + i, 0, 8, fit.indexes[i % 4]);
    put_bits(job, 34 + i / 4 * 2, i % 4 * 3, 3, fit.indexes[i % 4] >> 8);
    if (!has_no_scale(fits)) job.put(35 + i / 4 * 2, 4, 4, fit.code | fit.signs[0] << 3);
  }
}

void iq1_m(const Job& job) {
  const Floats weights = job.weights(job.twice_mean_square());
  std::vector<TernaryGroup> groups;
  std::vector<GroupFit> fits;
  for (size_t first = 0; first < 256; first += 16)
    fits.push_back(groups.emplace_back(job.values.subspan(first, 16), Values(weights).subspan(first, 16)).fit(1e-7F));
  const float unit = code_scales(fits, 7);
  for (size_t i = 0; i < 32; ++i) {
    put_bits(job, i, 0, 8, fits[i / 2].indexes[i % 2]);
    put_bits(job, 32, 4 * i, 3, fits[i / 2].indexes[i % 2] >> 8);
  }
  if (has_no_scale(fits)) return;
  Sums sums;
  for (size_t i = 0; i < 16; ++i) {
    groups[i].add_to(sums, fits[i], odd_number(fits[i].code));
    job.put(32 + i, 3, 5, fits[i].signs[0] | fits[i].signs[1] << 4);
    put_bits(job, 48 + i / 4 * 2, i % 4 * 3, 3, static_cast<size_t>(fits[i].code));
  }
  uint8_t half[2];
  put_half((sums.square > 0 ? sums.product / sums.square : unit) * 1.1125F, half);
  for (size_t i = 0; i < 4; ++i) job.put(49 + 2 * i, 4, 4, half[i / 2] >> i % 2 * 4);
}

void iq2_xxs(const Job& job) {
  static SignedType type{{kIq2XxsGrid, 2}, 32, 6, 0.1F, true, 1e-15F, true};
  const std::vector<GroupFit> fits = fit_signed(type, job, job.weights(mean_square(job.values)), 1);
  for (size_t i = 0; i < 8 && !has_no_scale(fits); ++i) {
    for (size_t k = 0; k < 4; ++k) put_bits(job, 2 + 8 * i + k, 0, 8, fits[i].indexes[k]);
    put_signs_and_code(job, 6 + 8 * i, fits[i]);
  }
}

void iq2_xs(const Job& job) {
  static SignedType type{{kIq2XsGrid, 2}, 16, 9, 0.1F, true, 1e-15F};
  const std::vector<GroupFit> fits = fit_signed(type, job, job.weights(mean_square(job.values)), 1);
  for (size_t i = 0; i < 32 && !has_no_scale(fits); ++i) {
    put_bits(job, 2 + 2 * i, 0, 9, fits[i / 2].indexes[i % 2]);
    job.put(3 + 2 * i, 1, 7, fits[i / 2].signs[i % 2]);
    job.put(66 + i / 4, i / 2 % 2 * 4, 4, fits[i / 2].code);
  }
}

void iq2_s(const Job& job) {
  static SignedType type{{kIq2SGrid, 1}, 16, 9, 0.1F, false, 1e-8F};
  const float spread = job.twice_mean_square();
  Floats weights = job.weights(spread);
  for (float& weight : weights) weight = job.importance.empty() ? 0.25F * spread + weight : weight;
  const std::vector<GroupFit> fits = fit_signed(type, job, weights, 0.9875F);
  for (size_t i = 0; i < 32; ++i) {
    put_bits(job, 2 + i, 0, 8, fits[i / 2].indexes[i % 2]);
    job.put(34 + i, 0, 8, fits[i / 2].signs[i % 2]);
    put_bits(job, 66, 2 * i, 2, fits[i / 2].indexes[i % 2] >> 8);
    job.put(74 + i / 4, i / 2 % 2 * 4, 4, fits[i / 2].code);
  }
}

void iq3_xxs(const Job& job) {
  static SignedType type{{kIq3XxsGrid, 2}, 32, 15, 0.2F, true, 1e-8F};
  const std::vector<GroupFit> fits = fit_signed(type, job, job.weights(job.twice_mean_square()), 1.0125F);
  for (size_t i = 0; i < 8 && !has_no_scale(fits); ++i) {
    for (size_t k = 0; k < 8; ++k) put_bits(job, 2 + 8 * i + k, 0, 8, fits[i].indexes[k]);
    put_signs_and_code(job, 66 + 4 * i, fits[i]);
  }
}

void iq3_s(const Job& job) {
  static SignedType type{{kIq3SGrid, 3}, 32, 9, 0.2F, false, std::numeric_limits<float>::denorm_min(), false, true};
  const std::vector<GroupFit> fits = fit_signed(type, job, job.weights(job.twice_mean_square()), 1.033F);
  for (size_t i = 0, written = 0; i < 8; ++i) {
    job.put(106 + i / 2, i % 2 * 4, 4, fits[i].code);
    if (fits[i].skipped) continue;
    for (size_t k = 0; k < 8; ++k) {
      put_bits(job, 2 + 8 * written + k, 0, 8, fits[i].indexes[k]);
      put_bits(job, 66 + i, k, 1, fits[i].indexes[k] >> 8);
      job.put(74 + 4 * written + k / 2, 0, 8, fits[i].signs[k / 2]);
    }
    ++written;
  }
}

}  // namespace ferry::test
