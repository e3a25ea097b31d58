// Measuring every tensor in every type would take several conversions, so the search measures in rounds. The first
// tries one type for each tensor, from which the types' usual errors predict all the rest. The knapsack of those
// predictions gives the price of a byte, and each later round measures only the types that may be best at that price.
// The final choice is among measured types alone.
#include "targets/gguf/fit_search.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>

#include "base/arithmetic.h"
#include "base/knapsack.h"
#include "base/workers.h"

namespace ferry::gguf {
namespace {

constexpr int kMostFitRounds = 4;
// A type is measured if it would win with a loss this many times less than the predicted one.
constexpr double kPredictionDoubt = 1.4;
// Of two types of one size, the slower must be better by this factor.
constexpr double kSlowerTypeMargin = 1.02;
// The divergence grows faster than the squared error. A type's loss is raised by this many times its usual error, which
// is what GPT-2 shows from Q4_K to Q2_K.
constexpr double kLossCurvature = 4;
// This stands for the loss of a type that cannot hold the values. The knapsack needs finite numbers.
constexpr double kRuinousLoss = 1e30;

double curved(double loss, const FitCandidate& candidate) {
  return loss * (1 + kLossCurvature * candidate.usual_error);
}

double input_loss_of(const FitTensor& tensor, const FitCandidate& candidate) {
  const Encoding type = candidate.trial.type;
  return tensor.subject.moments && type.is_quantized() ? tensor.subject.moments->input_rounding_loss(type) : 0;
}

// A slower type that is only a little better gets the loss of the faster one, which then wins by coming first.
std::vector<KnapsackOption> knapsack_options(const FitTensor& tensor, std::span<const double> losses) {
  std::vector<KnapsackOption> options;
  for (size_t i = 0; i < losses.size(); ++i) {
    KnapsackOption own{tensor.candidates[i].size, losses[i]};
    for (const KnapsackOption& faster : options) {
      if (faster.size == own.size && faster.loss <= kSlowerTypeMargin * own.loss)
        own.loss = std::max(own.loss, faster.loss);
    }
    options.push_back(own);
  }
  return options;
}

}  // namespace

FitSearch::FitSearch(std::vector<FitTensor> tensors, unsigned threads)
    : tensors_(std::move(tensors)), threads_(threads) {
  for (const FitTensor& tensor : tensors_) measured_.emplace_back(tensor.candidates.size()).back() = 0;
}

uint64_t FitSearch::size_of(const Picks& picks) const {
  uint64_t size = 0;
  for (size_t i = 0; i < picks.size(); ++i) size = saturating_add(size, tensors_[i].candidates[picks[i]].size);
  return size;
}

FitSearch::Picks FitSearch::smallest() const {
  Picks picks;
  for (const FitTensor& tensor : tensors_) {
    const auto least = std::ranges::min_element(tensor.candidates, {}, &FitCandidate::size);
    picks.push_back(static_cast<size_t>(least - tensor.candidates.begin()));
  }
  return picks;
}

FitSearch::Picks FitSearch::best_within(uint64_t budget, const OnShare& on_share) {
  Picks exact;
  for (const FitTensor& tensor : tensors_) exact.push_back(tensor.candidates.size() - 1);
  if (size_of(exact) <= budget) return exact;

  measure(probes(budget), 0.25, on_share);
  std::vector<std::vector<KnapsackOption>> items(tensors_.size());
  for (int round = 1; round < kMostFitRounds; ++round) {
    for (size_t i = 0; i < items.size(); ++i) items[i] = knapsack_options(tensors_[i], estimates(i));
    const auto [picks, price] = solve_knapsack(items, budget);
    const Wanted wanted = contenders(picks, price);
    if (std::ranges::all_of(wanted, &std::vector<size_t>::empty)) return picks;
    measure(wanted, 0.85, on_share);
  }
  // The last picks fit and have been measured, so the measured types alone have a solution.
  for (size_t i = 0; i < items.size(); ++i) {
    items[i] = knapsack_options(tensors_[i], estimates(i));
    for (size_t k = 0; k < items[i].size(); ++k) {
      if (!measured_[i][k]) items[i][k] = {items[i].back().size, kRuinousLoss};
    }
  }
  return solve_knapsack(items, budget).picks;
}

double FitSearch::expected_loss(size_t tensor, size_t candidate) const {
  return measured_[tensor][candidate].value() + input_loss_of(tensors_[tensor], tensors_[tensor].candidates[candidate]);
}

// The probe is the type nearest to the budget's average, since that one is likely to be wanted anyway.
FitSearch::Wanted FitSearch::probes(uint64_t budget) const {
  double weights = 0;
  for (const FitTensor& tensor : tensors_) weights += static_cast<double>(tensor.subject.tensor.size());
  Wanted wanted(tensors_.size());
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const std::vector<FitCandidate>& candidates = tensors_[i].candidates;
    const double share = static_cast<double>(budget) * static_cast<double>(tensors_[i].subject.tensor.size()) / weights;
    const auto probe = std::ranges::min_element(candidates, {}, [&](const FitCandidate& candidate) {
      const bool predicts = candidate.trial.type.is_quantized() && candidate.usual_error != 0;
      return predicts ? std::abs(static_cast<double>(candidate.size) - share) : HUGE_VAL;
    });
    const auto index = static_cast<size_t>(probe - candidates.begin());
    if (!measured_[i][index]) wanted[i] = {index};
  }
  return wanted;
}

// Predictions follow the measured type that did best for its kind. So they err low, and a doubtful type is measured.
std::vector<double> FitSearch::estimates(size_t tensor) const {
  const std::vector<FitCandidate>& candidates = tensors_[tensor].candidates;
  const std::vector<std::optional<double>>& measured = measured_[tensor];
  std::optional<double> scale;
  for (size_t i = 0; i + 1 < candidates.size(); ++i) {
    if (!measured[i] || *measured[i] == kRuinousLoss || !candidates[i].trial.type.is_quantized()) continue;
    scale = std::min(scale.value_or(HUGE_VAL), *measured[i] / curved(candidates[i].usual_error, candidates[i]));
  }
  std::vector<double> losses;
  for (size_t i = 0; i < candidates.size(); ++i) {
    const double predicted = scale.value_or(0) * curved(candidates[i].usual_error, candidates[i]);
    losses.push_back(measured[i].value_or(predicted) + input_loss_of(tensors_[tensor], candidates[i]));
  }
  return losses;
}

FitSearch::Wanted FitSearch::contenders(const Picks& picks, double price) const {
  Wanted wanted(tensors_.size());
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const std::vector<double> losses = estimates(i);
    const auto cost = [&](size_t k) { return price * static_cast<double>(tensors_[i].candidates[k].size); };
    for (size_t k = 0; k < losses.size(); ++k) {
      const bool may_win = k == picks[i] || losses[k] / kPredictionDoubt + cost(k) < losses[picks[i]] + cost(picks[i]);
      if (may_win && !measured_[i][k]) wanted[i].push_back(k);
    }
  }
  return wanted;
}

void FitSearch::measure(const Wanted& wanted, double share_of_rest, const OnShare& on_share) {
  std::vector<size_t> tasks;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!wanted[i].empty()) tasks.push_back(i);
  }
  if (tasks.empty()) return;
  const double share = (1 - share_done_) * share_of_rest;
  std::atomic<size_t> next = 0;
  std::atomic<size_t> done = 0;
  std::chrono::steady_clock::time_point due;
  const Poll show = [&] {
    const auto now = std::chrono::steady_clock::now();
    if (now < due) return;
    due = now + std::chrono::milliseconds(50);
    on_share(share_done_ + share * static_cast<double>(done) / static_cast<double>(tasks.size()));
  };
  run_workers(worker_count(threads_, tasks.size()), on_share ? show : Poll(), [&](const Poll& poll) {
    for (size_t task = 0; (task = next++) < tasks.size(); ++done) {
      poll();
      measure_tensor(tasks[task], wanted[tasks[task]]);
    }
  });
  share_done_ += share;
}

void FitSearch::measure_tensor(size_t tensor, const std::vector<size_t>& candidates) {
  const FitTensor& own = tensors_[tensor];
  std::vector<Trial> trials;
  trials.reserve(candidates.size());
  for (const size_t candidate : candidates) trials.push_back(own.candidates[candidate].trial);
  const std::vector<double> losses = run_trials(own.subject, trials);
  for (size_t i = 0; i < candidates.size(); ++i) {
    const double loss = curved(losses[i] * (own.subject.moments ? 1 : own.prior), own.candidates[candidates[i]]);
    measured_[tensor][candidates[i]] = std::min(loss, kRuinousLoss);
  }
}

}  // namespace ferry::gguf
