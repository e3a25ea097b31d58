// Finds the types of least expected loss whose sizes fit a budget.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "targets/gguf/fit_candidates.h"

namespace ferry::gguf {

class FitSearch {
 public:
  // For each tensor, the index of a candidate.
  using Picks = std::vector<size_t>;
  // Runs often on the calling thread, with the share of the measuring that is done. It may be empty, and may throw.
  using OnShare = std::function<void(double share)>;

  FitSearch(std::vector<FitTensor> tensors, unsigned threads);

  const std::vector<FitTensor>& tensors() const { return tensors_; }
  uint64_t size_of(const Picks& picks) const;
  Picks smallest() const;
  // `budget` must be at least the size of `smallest`. A later call reuses what the earlier ones have measured.
  Picks best_within(uint64_t budget, const OnShare& on_share);
  // The candidate must be one that `best_within` has picked.
  double expected_loss(size_t tensor, size_t candidate) const;

 private:
  using Wanted = std::vector<std::vector<size_t>>;  // For each tensor, the candidates to measure.

  Wanted probes(uint64_t budget) const;
  std::vector<double> estimates(size_t tensor) const;
  Wanted contenders(const Picks& picks, double price) const;
  void measure(const Wanted& wanted, double share_of_rest, const OnShare& on_share);
  void measure_tensor(size_t tensor, const std::vector<size_t>& candidates);

  std::vector<FitTensor> tensors_;
  unsigned threads_;
  // The KL divergence that the errors of each candidate's weights add, once that is known.
  std::vector<std::vector<std::optional<double>>> measured_;
  double share_done_ = 0;
};

}  // namespace ferry::gguf
