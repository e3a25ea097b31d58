// ggml sorts the whole grid for every point, which takes seconds. Here a squared distance is the sum of those of the
// point's two halves, which are tabulated once. It fits in a byte, so memchr finds the grid points at each distance.
#include "kernels/grid.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <set>
#include <stdexcept>

#include "base/arithmetic.h"

namespace ferry {
namespace {

std::vector<uint16_t> points_of(std::span<const std::byte> entries, size_t dimensions) {
  const std::span values(reinterpret_cast<const int8_t*>(entries.data()), entries.size());
  const std::set<int8_t> levels(values.begin(), values.end());
  std::vector<uint16_t> points(values.size() / dimensions);
  for (size_t i = 0; i < values.size(); ++i) {
    const auto level = std::distance(levels.begin(), levels.find(values[i]));
    points[i / dimensions] |=
        static_cast<uint16_t>(level << bits_per_level(dimensions) * static_cast<int>(i % dimensions));
  }
  return points;
}

// One half of a point, in its place within the point, and its squared distance from that half of each grid point.
struct HalfPoint {
  uint32_t bits;
  std::vector<uint8_t> distances;
};

// Returns every possible first half of a point, or every possible second half.
std::vector<HalfPoint> half_points(std::span<const uint16_t> grid, size_t dimensions, size_t half) {
  const int width = bits_per_level(dimensions);
  std::vector<HalfPoint> halves = {{0, std::vector<uint8_t>(grid.size())}};
  for (size_t i = half * dimensions / 2; i < (half + 1) * dimensions / 2; ++i) {
    const int shift = width * static_cast<int>(i);
    std::vector<HalfPoint> longer;
    for (const HalfPoint& start : halves) {
      for (int level = 0; level <= top_level(dimensions); ++level) {
        HalfPoint& next = longer.emplace_back(start);
        next.bits |= static_cast<uint32_t>(level << shift);
        std::ranges::transform(grid, start.distances, next.distances.begin(), [=](uint16_t point, uint8_t so_far) {
          const int step = (point >> shift & ((1 << width) - 1)) - level;
          return static_cast<uint8_t>(so_far + step * step);
        });
      }
    }
    halves = std::move(longer);
  }
  return halves;
}

// Calls `take` with the position of each byte that equals `wanted`, and returns whether there was any.
template <class Take>
bool for_each_equal(std::span<const uint8_t> bytes, int wanted, Take take) {
  size_t next = 0;
  while (const void* found = std::memchr(bytes.data() + next, wanted, bytes.size() - next)) {
    next = static_cast<size_t>(static_cast<const uint8_t*>(found) - bytes.data());
    take(next++);
  }
  return next != 0;
}

// Returns a bit for each step of one level that leads from `from` to `to`. Each level is written in unary, so XOR
// gives the steps. One neighbour lies between the point and another if its steps are a subset of the other's.
uint32_t steps_between(uint32_t from, uint32_t to, size_t dimensions) {
  const int width = bits_per_level(dimensions);
  uint32_t steps = 0;
  for (size_t i = 0; i < dimensions; ++i, from >>= width, to >>= width) {
    const uint32_t mask = (1U << width) - 1;
    steps = steps << top_level(dimensions) | (((1U << (from & mask)) - 1) ^ ((1U << (to & mask)) - 1));
  }
  return steps;
}

// A neighbour that is only one step beyond another stays a contender, since the two tie if that value is halfway.
std::vector<uint16_t> contenders_among(std::span<const uint16_t> neighbours, uint32_t point, size_t dimensions) {
  std::vector<uint16_t> contenders;
  std::vector<uint32_t> shields;
  for (const uint16_t neighbour : neighbours) {
    const uint32_t steps = steps_between(point, neighbour, dimensions);
    const auto is_shield = [&](uint32_t own) { return (own & ~steps) == 0 && !std::has_single_bit(own ^ steps); };
    if (std::ranges::any_of(shields, is_shield)) continue;
    contenders.push_back(neighbour);
    shields.push_back(steps);
  }
  return contenders;
}

}  // namespace

Grid::Grid(std::span<const uint32_t> entries, int distances) : Grid(std::as_bytes(entries), 4, distances) {}
Grid::Grid(std::span<const uint64_t> entries, int distances) : Grid(std::as_bytes(entries), 8, distances) {}

Grid::Grid(std::span<const std::byte> entries, size_t dimensions, int distances)
    : neighbours_(static_cast<size_t>(not_a_point(dimensions)) + 1), contenders_(neighbours_.size()) {
  const std::vector<uint16_t> grid = points_of(entries, dimensions);
  const std::vector<HalfPoint> first_halves = half_points(grid, dimensions, 0);
  std::vector<uint8_t> squares(grid.size());
  for (const HalfPoint& second : half_points(grid, dimensions, 1)) {
    for (const HalfPoint& first : first_halves) {
      std::ranges::transform(first.distances, second.distances, squares.begin(), std::plus<uint8_t>());
      const uint32_t point = first.bits | second.bits;
      if (for_each_equal(squares, 0, [&](size_t index) { neighbours_[point] = {index, 0}; })) continue;

      std::vector<uint16_t> nearest;
      for (int square = 1, found = 0; found < distances; ++square)
        found += for_each_equal(squares, square, [&](size_t index) { nearest.push_back(grid[index]); });
      neighbours_[point] = add_list(nearest);
      const std::vector<uint16_t> contenders = contenders_among(nearest, point, dimensions);
      contenders_[point] = contenders.size() == nearest.size() ? neighbours_[point] : add_list(contenders);
    }
  }
  contenders_.back() = add_list(std::array{grid[0], grid[0]});
}

Grid::List Grid::add_list(std::span<const uint16_t> points) {
  if (points.size() > kMostNeighbours) throw std::logic_error("a point has too many neighbours");
  const List list(points_.size(), points.size());
  points_.insert(points_.end(), points.begin(), points.end());
  points_.resize(round_up(points_.size(), kChunk), kPadding);
  return list;
}

}  // namespace ferry
