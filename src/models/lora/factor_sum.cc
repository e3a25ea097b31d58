#include "models/lora/factor_sum.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "tensor/values.h"

namespace ferry::lora {
namespace {

bool is_same_piece(const Scattered& a, const Scattered& b) {
  return a.axis == b.axis && *a.map == *b.map &&
         (a.values.data() == b.values.data() || same_values(a.values, b.values));
}

void check_can_be_held(const std::string& name, uint64_t rank, uint64_t values) {
  if (rank > kHighestRank || values > kMostHeldValues)
    fail<UnsupportedError>("the adapter's rank for {}, {}, is too high", quote(name), with_commas(rank));
}

}  // namespace

void FactorSum::add(const std::string& name, Term term) {
  const uint64_t rank = term.right.values.shape()[1 - term.right.axis];
  check_can_be_held(name, rank_ + rank, std::max(term.left.values.size(), term.right.values.size()));
  if (right_.empty() || !is_same_piece(right_.back(), term.right)) {
    term.right.first = rank_;
    right_.push_back(std::move(term.right));
    rank_ += rank;
  }
  term.left.first = right_.back().first;
  term.left.factor = term.scale;
  left_.push_back(std::move(term.left));
}

std::vector<Scattered> FactorSum::left(double scale) const {
  // Two scales that differ only by their rounding to f32 leave the values as they are.
  constexpr double kRounding = 2e-7;
  std::vector<Scattered> pieces = left_;
  for (Scattered& piece : pieces) {
    const double ratio = piece.factor / scale;
    piece.factor = std::abs(ratio - 1) < kRounding ? 1 : static_cast<float>(ratio);
    if (!std::isfinite(piece.factor)) fail<FormatError>("the scale of {} is too large", quote(piece.values.name()));
  }
  return pieces;
}

uint64_t rank_of(const FactorSums& sums) {
  uint64_t rank = 0;
  for (const auto& [index, sum] : sums) rank = std::max(rank, sum.rank());
  return rank;
}

Tensor factor_from(const std::string& name, const Shape& shape, size_t axis, std::vector<Scattered> pieces) {
  if (element_count(shape) > kMostHeldValues)
    fail<UnsupportedError>("{} would have the shape {}, which is too large", quote(name), format_shape(shape));
  return {name, scattered_view(shape, axis, std::move(pieces))};
}

}  // namespace ferry::lora
