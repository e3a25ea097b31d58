#include "base/knapsack.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace ferry {
namespace {

using KnapsackProblem = std::vector<std::vector<KnapsackOption>>;

KnapsackOption total_of_picks(const KnapsackProblem& items, const std::vector<size_t>& picks) {
  KnapsackOption total{0, 0};
  for (size_t i = 0; i < items.size(); ++i)
    total = {total.size + items[i].at(picks.at(i)).size, total.loss + items[i][picks[i]].loss};
  return total;
}

double least_loss_by_brute_force(std::span<const std::vector<KnapsackOption>> items, uint64_t capacity) {
  if (items.empty()) return 0;
  double least = HUGE_VAL;
  for (const KnapsackOption& option : items[0]) {
    if (option.size <= capacity)
      least = std::min(least, option.loss + least_loss_by_brute_force(items.subspan(1), capacity - option.size));
  }
  return least;
}

// Returns the least loss for each capacity up to `most`, from the textbook's table.
std::vector<double> least_losses_by_table(const KnapsackProblem& items, uint64_t most) {
  std::vector<double> least(most + 1, 0);
  for (const std::vector<KnapsackOption>& options : items) {
    std::vector<double> next(most + 1, HUGE_VAL);
    for (const auto& [size, loss] : options) {
      for (uint64_t room = size; room <= most; ++room) next[room] = std::min(next[room], least[room - size] + loss);
    }
    least = std::move(next);
  }
  return least;
}

TEST(Knapsack, AgreesWithBruteForce) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const uint64_t range = trial % 2 == 0 ? 6 : 1000;  // The small range makes many ties.
    KnapsackProblem items(random() % 8);
    uint64_t smallest = 0;
    for (std::vector<KnapsackOption>& options : items) {
      options.resize(1 + random() % 5);
      for (KnapsackOption& option : options) option = {random() % range, static_cast<double>(random() % range)};
      smallest += std::ranges::min(options, {}, &KnapsackOption::size).size;
    }
    const uint64_t capacity = random() % (1 + range * items.size() * 2 / 3);
    const KnapsackOption total = total_of_picks(items, solve_knapsack(items, capacity).picks);
    ASSERT_LE(total.size, std::max(capacity, smallest)) << trial;
    ASSERT_EQ(total.loss, least_loss_by_brute_force(items, std::max(capacity, smallest))) << trial;
  }
}

// As in a model, one item is far larger than the rest, and each further bit leaves a quarter of the loss.
TEST(Knapsack, IsWithinAThousandthOfTheBestForAThousandItems) {
  std::mt19937_64 random(2);
  KnapsackProblem items(1000);
  uint64_t weights = 0;
  for (std::vector<KnapsackOption>& options : items) {
    const uint64_t count = weights == 0 ? 1000 : 1 + random() % 7;
    weights += count;
    auto loss = static_cast<double>(count * (100 + random() % 1000));
    for (uint64_t bits = 2; bits <= 6; ++bits, loss /= 4) options.push_back({count * bits, loss});
  }
  const std::vector<double> least = least_losses_by_table(items, 6 * weights);
  for (uint64_t capacity = 2 * weights; capacity <= 6 * weights; capacity += 499) {
    const KnapsackOption total = total_of_picks(items, solve_knapsack(items, capacity).picks);
    EXPECT_LE(total.size, capacity);
    EXPECT_LE(total.loss, 1.001 * least[capacity]) << capacity;
  }
}

TEST(Knapsack, TakesTheFirstOfEqualOptions) {
  const KnapsackProblem items = {{{1, 9}, {4, 1}, {4, 1}}, {{2, 5}, {2, 5}, {9, 0}}};
  EXPECT_EQ(solve_knapsack(items, 7).picks, (std::vector<size_t>{1, 0}));
}

}  // namespace
}  // namespace ferry
