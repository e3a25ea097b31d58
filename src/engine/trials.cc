// The sample is drawn in three steps. Each step draws in proportion to a guess at the loss, and divides by that guess
// afterwards, so that the estimate has no bias and little variance:
//
// 1. Of a stack of experts, some matrices, by how much a fixed error costs in each.
// 2. Of each such matrix, a pool of rows, by their sensitivities. Only these rows are read.
// 3. Of the pool, a quarter, by their sums of squares. Only these rows are encoded.
#include "engine/trials.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "base/pages.h"
#include "base/scratch.h"
#include "encodings/transcode.h"
#include "tensor/runs.h"

namespace ferry {
namespace {

constexpr uint64_t kRowsForEachSampled = 16;
constexpr uint64_t kMostSampledRows = 256;
constexpr uint64_t kMostSampledValues = 1 << 18;
constexpr uint64_t kPooledForEachSampled = 4;
constexpr uint64_t kMostSampledMatrices = 16;
// A few huge activations of a few tokens can make up nearly all of a matrix's importance, and would hide the errors
// that all other tokens meet. So the unweighted relative error has this share in the result.
constexpr double kUnweightedShare = 0.25;

struct Draw {
  uint64_t index;
  double weight;  // The factor by which the drawn thing's loss enters the estimate of the sum.
};

// Returns numbers from 0 to 1 that have no period, by the golden ratio. Rows do have periods, such as a head's.
double golden_fraction(uint64_t index) { return static_cast<double>((index + 1) * 0x9E3779B97F4A7C15 >> 11) * 0x1p-53; }

// Cuts the total of `size_of` over `population` things into `count` equal strata, and draws one thing from each. A
// thing that is drawn again is listed once.
template <class SizeOf>
std::vector<Draw> draw_stratified(uint64_t population, uint64_t count, SizeOf size_of) {
  std::vector<Draw> draws;
  double total = 0;
  for (uint64_t i = 0; i < population; ++i) total += size_of(i);
  const double stratum = total / static_cast<double>(count);
  double end = 0;
  for (uint64_t i = 0, drawn = 0; i < population; ++i) {
    const double size = size_of(i);
    const uint64_t before = drawn;
    for (end += size; drawn < count && (static_cast<double>(drawn) + golden_fraction(drawn)) * stratum < end;) ++drawn;
    if (population <= count && size > 0) {
      draws.push_back({i, 1});
    } else if (drawn != before) {
      draws.push_back({i, static_cast<double>(drawn - before) * stratum / size});
    }
  }
  return draws;
}

// The eight partial sums let the compiler use vectors without changing the result. `importance` may be empty.
double weighted_squares(std::span<const float> values, std::span<const float> importance) {
  std::array<double, 8> sums = {};
  const auto add_all = [&](auto term) {
    size_t i = 0;
    for (; i + sums.size() <= values.size(); i += sums.size()) {
      for (size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += term(i + lane);
    }
    for (; i < values.size(); ++i) sums[0] += term(i);
  };
  const auto square = [&](size_t i) { return static_cast<double>(values[i]) * values[i]; };
  importance.empty() ? add_all(square) : add_all([&](size_t i) { return square(i) * importance[i]; });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

// Where the rows of a tensor lie, and how many of them to sample.
struct SampleShape {
  SampleShape(const TrialSubject& subject, bool needs_whole_rows)
      : length(subject.tensor.shape().back()),
        columns(needs_whole_rows ? length : std::min(length, kMostSampledValues)),
        rows(subject.tensor.shape().end()[-2]),
        matrices(subject.tensor.size() / length / rows) {}

  // Error feedback takes as long for one row as for a tile, so the sample has whole tiles, and a stack one of each
  // matrix that is drawn.
  uint64_t sampled_rows() const {
    const uint64_t most = std::clamp<uint64_t>(kMostSampledValues / columns, 1, kMostSampledRows);
    const uint64_t wanted = matrices > 1 ? kTileRows : std::max<uint64_t>(rows / kRowsForEachSampled, 2 * kTileRows);
    const uint64_t count = std::min(wanted, 2 * most >= kTileRows ? std::max<uint64_t>(most, kTileRows) : most);
    return count < kTileRows ? count : count / kTileRows * kTileRows;
  }
  uint64_t sampled_matrices() const {
    return std::clamp<uint64_t>(matrices * rows / (kRowsForEachSampled * kTileRows), 4, kMostSampledMatrices);
  }

  uint64_t length;
  uint64_t columns;  // The start of each row that is sampled, which is all of it but for absurdly long rows.
  uint64_t rows;
  uint64_t matrices;
};

// A tensor that is not stored row by row lists all of itself for any row, and is then listed only once.
ReadList reads_of_rows(const Tensor& tensor, uint64_t first_row, std::span<const Draw> rows) {
  const Shape& shape = tensor.shape();
  ReadList reads;
  for (const Draw& row : rows) {
    Box box{Shape(shape.size(), 0), Shape(shape.size(), 1)};
    box.shape.back() = shape.back();
    for (uint64_t axis = shape.size() - 1, rest = first_row + row.index; axis-- > 0; rest /= shape[axis])
      box.start[axis] = rest % shape[axis];
    tensor.data()->list_reads(box, reads);
    if (&row != rows.data()) continue;
    uint64_t listed = 0;
    for (const ReadList::Entry& request : reads.requests()) listed += request.range.size;
    if (listed == 0 || listed > tensor.nbytes() / 2) break;
  }
  return reads;
}

// The sampled rows of one matrix.
class RowSample {
 public:
  RowSample(const TrialSubject& subject, const SampleShape& shape, const RunReader& reader, uint64_t matrix)
      : subject_(subject), columns_(shape.columns), matrix_(matrix % matrix_count(subject.tensor.shape())) {
    if (subject.moments) {
      sensitivities_ = {subject.moments->sensitivities(matrix_, false), subject.moments->sensitivities(matrix_, true)};
    } else if (subject.importance) {
      importance_ = importance_of(*subject.importance);
    }
    const uint64_t count = shape.sampled_rows();
    const std::vector<Draw> pool = draw_stratified(shape.rows, kPooledForEachSampled * count,
                                                   [&](uint64_t row) { return sensitivity(row, false); });
    const ReadAhead ahead(reads_of_rows(subject.tensor, matrix * shape.rows, pool));
    memory_ = allocate_blocks(std::array{pool.size() * columns_ * uint64_t{sizeof(float)}})[0];
    values_ = {reinterpret_cast<float*>(memory_.get()), pool.size() * columns_};
    std::vector<double> sizes;
    double plain_squares = 0;
    for (const Draw& row : pool) {
      poll_this_thread();
      const std::span<float> values = values_of(sizes.size());
      reader.read_floats((matrix * shape.rows + row.index) * shape.length, columns_, values.data());
      const double squares = weighted_squares(values, {});
      if (!std::isfinite(squares)) throw_if_fault(Fault::kNotFinite, subject.tensor.name(), DType::kF32);
      plain_squares += row.weight * squares;
      squares_ += row.weight * (importance_.empty() ? squares : weighted_squares(values, importance_));
      sizes.push_back(row.weight * sensitivity(row.index, false) * squares);
    }
    const double even = plain_squares > 0 ? squares_ / plain_squares : 0;
    for (float& value : importance_) value += static_cast<float>(kUnweightedShare * (even - value));
    for (const auto& [place, weight] : draw_stratified(pool.size(), count, [&](uint64_t i) { return sizes[i]; })) {
      if (place != rows_.size()) std::ranges::copy(values_of(place), values_of(rows_.size()).begin());
      rows_.push_back({pool[place].index, pool[place].weight * weight});
    }
    values_ = values_.first(rows_.size() * columns_);
  }

  // These two are estimates for the whole matrix.
  double squares() const { return squares_; }
  double loss_in(const Trial& trial) const {
    if (rows_.empty()) return 0;
    const Scratch encoded(trial.type.nbytes(values_.size()));
    const Outcome outcome = encode(trial, encoded.bytes().data());
    if (outcome.fault != Fault::kNone || outcome.overflows != 0 || outcome.damaged_blocks != 0) return HUGE_VAL;
    const std::vector<double> errors = weighed_errors([&](size_t row, float* out) {
      transcode(trial.type, encoded.bytes().data() + trial.type.nbytes(row * columns_), columns_, DType::kF32,
                reinterpret_cast<std::byte*>(out));
      for (size_t i = 0; i < columns_; ++i) out[i] -= values_[row * columns_ + i];
    });
    double loss = 0;
    for (size_t i = 0; i < rows_.size(); ++i)
      loss += rows_[i].weight * sensitivity(rows_[i].index, trial.moments != nullptr) * errors[i];
    return std::isnan(loss) ? HUGE_VAL : loss;
  }

 private:
  std::span<float> values_of(size_t place) const { return values_.subspan(place * columns_, columns_); }
  double sensitivity(uint64_t row, bool with_feedback) const {
    return subject_.moments ? sensitivities_[with_feedback ? 1 : 0][row] : 1;
  }
  std::vector<float> importance_of(const Importance& importance) const {
    std::vector<float> values(columns_);
    importance.read(matrix_, values);
    return values;
  }

  Outcome encode(const Trial& trial, std::byte* out) const {
    if (trial.moments) {
      const auto read_row = [&](size_t row, float* to) { std::copy_n(&values_[row * columns_], columns_, to); };
      return trial.moments->encode_apart(trial.type, matrix_, rows_.size(), read_row, out);
    }
    if (!trial.importance)
      return transcode(DType::kF32, reinterpret_cast<const std::byte*>(values_.data()), values_.size(), trial.type,
                       out);
    const std::vector<float> importance = importance_of(*trial.importance);
    return trial.type.spec().encode_weighted({values_.data(), rows_.size(), columns_, importance.data()}, out);
  }

  std::vector<double> weighed_errors(const Moments::ReadRow& read_errors) const {
    std::vector<double> weighed(rows_.size());
    if (subject_.moments) {
      subject_.moments->weigh_errors(matrix_, read_errors, weighed);
      return weighed;
    }
    std::vector<float> errors(columns_);
    for (size_t row = 0; row < rows_.size(); ++row) {
      read_errors(row, errors.data());
      weighed[row] = weighted_squares(errors, importance_);
    }
    return weighed;
  }

  const TrialSubject& subject_;
  uint64_t columns_;
  uint64_t matrix_;
  std::array<std::vector<float>, 2> sensitivities_;  // Without and with feedback among the rows.
  std::vector<float> importance_;
  std::vector<Draw> rows_;
  std::shared_ptr<std::byte> memory_;  // Unlike the heap's, it goes back to the system before the conversion starts.
  std::span<float> values_;
  double squares_ = 0;
};

std::vector<Draw> draw_matrices(const TrialSubject& subject, const SampleShape& shape) {
  const uint64_t count = shape.sampled_matrices();
  if (!subject.moments || shape.matrices <= count)
    return draw_stratified(shape.matrices, count, [](uint64_t /*matrix*/) { return 1.0; });
  const auto read_probe = [&](size_t /*row*/, float* out) {
    for (uint64_t i = 0; i < shape.columns; ++i) out[i] = golden_fraction(i * i) < 0.5 ? -1 : 1;
  };
  std::vector<double> costs(subject.moments->matrices());
  for (uint64_t matrix = 0; matrix < costs.size(); ++matrix)
    subject.moments->weigh_errors(matrix, read_probe, {&costs[matrix], 1});
  return draw_stratified(shape.matrices, count, [&](uint64_t matrix) { return costs[matrix % costs.size()]; });
}

}  // namespace

std::vector<double> run_trials(const TrialSubject& subject, std::span<const Trial> trials) {
  const SampleShape shape(subject, subject.moments || subject.importance);
  const Poll poll = poll_this_thread;
  const std::shared_ptr<const void> opened = subject.moments ? subject.moments->open(poll) : nullptr;
  const RunReader reader(subject.tensor, {.poll = poll});
  std::vector<double> losses(trials.size());
  double squares = 0;
  for (const auto& [matrix, weight] : draw_matrices(subject, shape)) {
    const RowSample sample(subject, shape, reader, matrix);
    squares += weight * sample.squares();
    for (size_t i = 0; i < trials.size(); ++i) {
      poll();
      losses[i] += weight * sample.loss_in(trials[i]);
    }
  }
  const double divisor = subject.moments ? 2 : squares > 0 ? squares : 1;
  for (double& loss : losses) loss /= divisor;
  return losses;
}

double sampled_mean_square(const Tensor& tensor) {
  const TrialSubject subject{tensor};
  const SampleShape shape(subject, false);
  const RowSample sample(subject, shape, RunReader(tensor, {.poll = poll_this_thread}), 0);
  return sample.squares() / static_cast<double>(shape.rows * shape.columns);
}

double squared_length_after_norm(const Tensor& weights) {
  std::vector<float> values(std::min(weights.size(), kMostSampledValues));
  RunReader(weights, {.poll = poll_this_thread}).read_floats(0, values.size(), values.data());
  for (float& value : values) value *= value;
  return std::sqrt(static_cast<double>(values.size()) * weighted_squares(values, {}));
}

}  // namespace ferry
