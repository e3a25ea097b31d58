// The solver has two phases.
//
// 1. Starting from the smallest options, it takes the steps along each item's lower convex hull, in the order of the
//    loss that they save for their size. The first step that does not fit sets the price, and the picks before that
//    step are the "base". The later steps that still fit complete a first solution.
// 2. Dynamic programming tries changes to the base. An option's "excess" is how far loss + price * size lies above the
//    base's. A solution whose excesses add up to the price of the base's spare room cannot beat the base, so most
//    states are dropped. The result is exact unless so many remain that they must be thinned out.
#include "base/knapsack.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace ferry {
namespace {

using KnapsackItems = std::span<const std::vector<KnapsackOption>>;

struct HullStep {
  size_t item;
  size_t from;
  size_t to;
  uint64_t size;
  double slope;  // The loss that the step saves for each unit of size.
};

// Appends the steps along the item's hull, and returns the option at which they start.
size_t add_hull_steps(KnapsackItems items, size_t item, std::vector<HullStep>& steps) {
  const std::vector<KnapsackOption>& options = items[item];
  std::vector<size_t> order(options.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return std::pair(options[i].size, options[i].loss); });
  const auto step_between = [&](size_t from, size_t to) {
    const uint64_t size = options[to].size - options[from].size;
    return HullStep{item, from, to, size, (options[from].loss - options[to].loss) / static_cast<double>(size)};
  };
  const size_t first = steps.size();
  size_t last = order[0];
  for (const size_t next : order) {
    if (options[next].loss >= options[last].loss) continue;
    HullStep step = step_between(last, next);
    for (; steps.size() > first && steps.back().slope <= step.slope; steps.pop_back())
      step = step_between(steps.back().from, next);
    steps.push_back(step);
    last = next;
  }
  return order[0];
}

class KnapsackSearch {
 public:
  // `room` is the capacity that the base leaves.
  KnapsackSearch(KnapsackItems items, std::vector<size_t> base, uint64_t room, double price)
      : items_(items), base_(std::move(base)), room_(static_cast<int64_t>(room)), price_(price) {}

  // Replaces `picks` if it finds a better solution.
  void improve(std::vector<size_t>& picks) {
    for (size_t item = 0; item < items_.size(); ++item) best_loss_ += change_to(item, picks[item]).loss;
    std::vector<std::pair<double, size_t>> order;
    for (size_t item = 0; item < items_.size(); ++item) order.emplace_back(least_excess(item), item);
    std::ranges::sort(order);
    for (const auto& [excess, item] : order) {
      if (!may_win(excess)) break;
      extend(item);
    }
    if (best_stage_ == 0) return;
    picks = base_;
    Link link = best_link_;
    for (size_t stage = best_stage_; stage-- > 0;) {
      picks[order[stage].second] = link.option;
      if (stage != 0) link = links_[stage - 1][link.parent];
    }
  }

 private:
  struct Link {
    uint32_t parent;  // The index of a state of the previous stage.
    uint32_t option;
  };
  // A complete set of picks, with its size and loss counted from the base's.
  struct State {
    int64_t size;
    double loss;
    Link link = {};
  };

  State change_to(size_t item, size_t option) const {
    const KnapsackOption& from = items_[item][base_[item]];
    const KnapsackOption& to = items_[item][option];
    return {static_cast<int64_t>(to.size) - static_cast<int64_t>(from.size), to.loss - from.loss};
  }
  double excess_of(const State& state) const { return state.loss + price_ * static_cast<double>(state.size); }
  bool may_win(double excess) const { return excess - price_ * static_cast<double>(room_) < best_loss_; }

  double least_excess(size_t item) const {
    double least = HUGE_VAL;
    for (size_t option = 0; option < items_[item].size(); ++option) {
      if (option != base_[item]) least = std::min(least, excess_of(change_to(item, option)));
    }
    return least;
  }

  // Returns each state with each option of the item, in the order of size, but for those that cannot win.
  std::vector<State> successors(size_t item) const {
    std::vector<State> all;
    for (uint32_t option = 0; option < items_[item].size(); ++option) {
      const State change = change_to(item, option);
      if (!may_win(excess_of(change))) continue;
      const auto earlier = static_cast<ptrdiff_t>(all.size());
      for (uint32_t i = 0; i < states_.size(); ++i) {
        const State next{states_[i].size + change.size, states_[i].loss + change.loss, {i, option}};
        if (may_win(excess_of(next))) all.push_back(next);
      }
      std::ranges::inplace_merge(all, all.begin() + earlier, {},
                                 [](const State& s) { return std::pair(s.size, s.loss); });
    }
    return all;
  }

  void extend(size_t item) {
    const std::vector<State> all = successors(item);
    states_.clear();
    for (const State& state : all) {
      if (!states_.empty() && state.loss >= states_.back().loss) continue;
      states_.push_back(state);
      if (state.size > room_ || state.loss >= best_loss_) continue;
      best_loss_ = state.loss;
      best_link_ = state.link;
      best_stage_ = links_.size() + 1;
    }
    thin_out();
    std::vector<Link>& links = links_.emplace_back(states_.size());
    std::ranges::transform(states_, links.begin(), &State::link);
  }

  // Bounds time and memory, by cutting the sizes into ranges and keeping the state of least excess in each.
  void thin_out() {
    const size_t most = std::clamp<size_t>((1 << 20) / items_.size(), 64, 1 << 14);
    if (states_.size() <= most) return;
    const int64_t first = states_.front().size;
    const int64_t width = (states_.back().size - first) / static_cast<int64_t>(most) + 1;
    std::vector<State> kept;
    for (const State& state : states_) {
      if (kept.empty() || (state.size - first) / width != (kept.back().size - first) / width) {
        kept.push_back(state);
      } else if (excess_of(state) < excess_of(kept.back())) {
        kept.back() = state;
      }
    }
    states_ = std::move(kept);
  }

  KnapsackItems items_;
  std::vector<size_t> base_;
  int64_t room_;
  double price_;
  std::vector<State> states_ = {{0, 0}};
  std::vector<std::vector<Link>> links_;  // For each stage, how its states arose.
  double best_loss_ = 0;
  Link best_link_ = {};
  size_t best_stage_ = 0;  // It counts from 1, and is 0 until the first solution is beaten.
};

}  // namespace

KnapsackSolution solve_knapsack(KnapsackItems items, uint64_t capacity) {
  KnapsackSolution solution;
  std::vector<size_t>& picks = solution.picks;
  std::vector<HullStep> steps;
  uint64_t room = capacity;
  for (size_t item = 0; item < items.size(); ++item) {
    picks.push_back(add_hull_steps(items, item, steps));
    room -= std::min(room, items[item][picks[item]].size);
  }
  std::ranges::stable_sort(steps, std::greater(), &HullStep::slope);
  const auto take = [&](const HullStep& step) {
    if (picks[step.item] != step.from || step.size > room) return false;
    picks[step.item] = step.to;
    room -= step.size;
    return true;
  };
  auto step = steps.begin();
  while (step != steps.end() && take(*step)) ++step;
  if (step == steps.end()) return solution;

  solution.price = step->slope;
  KnapsackSearch search(items, picks, room, solution.price);
  for (; step != steps.end(); ++step) take(*step);
  search.improve(picks);
  return solution;
}

}  // namespace ferry
