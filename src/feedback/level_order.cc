#include "feedback/level_order.h"

#include <algorithm>
#include <numeric>

namespace ferry {

LevelOrder order_levels(const float* moments, size_t group_size) {
  constexpr size_t kSize = kStripColumns;
  const auto diagonal = [&](size_t column) { return moments[column * (kSize + 1)]; };
  const auto precedes = [&](size_t a, size_t b) {
    return diagonal(a) != diagonal(b) ? diagonal(a) > diagonal(b) : a < b;
  };
  LevelOrder order{};
  size_t* const columns = order.columns;
  std::iota(columns, columns + kSize, 0);
  for (size_t first = 0; first < kSize; first += group_size)
    std::sort(columns + first, columns + first + group_size, precedes);
  if (group_size < kSize && precedes(columns[group_size], columns[0]))
    std::rotate(columns, columns + group_size, columns + kSize);

  // Gaussian elimination from the last column to the first factors the matrix as U diag(weights) U^T. Row j of `lower`
  // ends up as column j of U. A column whose pivot is not clearly positive is cut off from the others.
  const double largest = diagonal(columns[0]);
  double lower[kSize][kSize];
  for (size_t j = 0; j < kSize; ++j) {
    for (size_t i = 0; i <= j; ++i) lower[j][i] = largest > 0 ? moments[columns[j] * kSize + columns[i]] / largest : 0;
  }
  for (size_t j = kSize; j-- > 0;) {
    constexpr double kLeastWeight = 1e-12;
    const double pivot = lower[j][j];
    const bool is_sound = pivot > kLeastWeight && pivot * largest > 1e-6 * diagonal(columns[j]);
    const double inverse = is_sound ? 1 / pivot : 0;
    order.weights[j] = static_cast<float>(pivot > kLeastWeight ? pivot : kLeastWeight);
    for (size_t i = 0; i < j; ++i) {
      const double factor = lower[j][i] * inverse;
      for (size_t k = 0; k <= i; ++k) lower[i][k] -= factor * lower[j][k];
    }
    for (size_t i = 0; i < j; ++i) lower[j][i] *= inverse;
  }

  // U combines the errors, but the search has the residuals, which are the errors times U. So the shares are I - U^-1.
  double shares[kSize][kSize];
  for (size_t j = 0; j < kSize; ++j) {
    std::copy_n(lower[j], j, shares[j]);
    for (size_t i = 0; i < j; ++i) {
      for (size_t k = 0; k < i; ++k) shares[j][k] -= lower[j][i] * shares[i][k];
    }
    for (size_t i = 0; i < j; ++i) order.shares[j][i] = static_cast<float>(shares[j][i]);
  }
  return order;
}

}  // namespace ferry
