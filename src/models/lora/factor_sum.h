// A runtime takes one pair of factors for each matrix, and one alpha for all of them. A matrix that has updates from
// several places gets their factors side by side, so that its rank is the sum of theirs:
//
//   [ b1 * a1 ]   [ b1  0 ]   [ a1 ]
//   [ b2 * a2 ] = [ 0  b2 ] * [ a2 ]
//
// Updates with the same `a`, such as the two halves of a matrix that was split, share it and add no rank.
#pragma once

#include "models/lora/changes.h"
#include "tensor/scattered.h"

namespace ferry::lora {

// The update scale * left * right of some rows and columns of a matrix.
struct Term {
  Scattered left;
  Scattered right;
  float scale;
};

class FactorSum {
 public:
  // `name` is the matrix's, for messages.
  void add(const std::string& name, Term term);

  uint64_t rank() const { return rank_; }
  // These two return the pieces of the sum's factors, for a runtime that multiplies their product by `scale`.
  std::vector<Scattered> left(double scale) const;
  const std::vector<Scattered>& right() const { return right_; }

 private:
  std::vector<Scattered> left_;
  std::vector<Scattered> right_;
  uint64_t rank_ = 0;
};

// The updates of a stack's matrices, by their index.
using FactorSums = std::map<uint64_t, FactorSum>;

// All matrices of a stack get the highest rank among them.
uint64_t rank_of(const FactorSums& sums);

// Does what `scattered_view` does, after checking that the factor has a plausible size.
Tensor factor_from(const std::string& name, const Shape& shape, size_t axis, std::vector<Scattered> pieces);

}  // namespace ferry::lora
