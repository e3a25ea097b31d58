// The multiple-choice knapsack problem: take one option of each item, for the least loss within a total size.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ferry {

struct KnapsackOption {
  uint64_t size;
  double loss;
};

struct KnapsackSolution {
  std::vector<size_t> picks;  // For each item, the index of its option.
  double price = 0;           // How much loss one more unit of size would save, if options could be taken in part.
};

// Each item must have an option, losses must be finite, and all sizes together must be below 2^62. Of equal options,
// the first is taken. If even the smallest options exceed `capacity`, they are the result.
KnapsackSolution solve_knapsack(std::span<const std::vector<KnapsackOption>> items, uint64_t capacity);

}  // namespace ferry
