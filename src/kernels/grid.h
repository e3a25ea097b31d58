// The codebooks of ggml's IQ1, IQ2 and IQ3 types, with the lists of neighbours that their encoders search.
//
// A *point* is four levels from 0 to 7, or eight levels from 0 to 2, packed into 16 bits with the first level lowest.
// A *grid* is the subset of the points that a type can store. When rounding gives a point that is off the grid, ggml
// takes the best of that point's *neighbours*. These are the grid points at the few smallest distances from it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ferry {

constexpr int bits_per_level(size_t dimensions) { return dimensions == 4 ? 3 : 2; }
constexpr int top_level(size_t dimensions) { return dimensions == 4 ? 7 : 2; }

class Grid {
 public:
  // Lists of neighbours are padded to a multiple of kChunk with kPadding, which is not a point.
  static constexpr size_t kChunk = 8;
  static constexpr uint16_t kPadding = 0xFFFF;
  static constexpr size_t kMostNeighbours = 296;  // This is the length of IQ2_XS's longest list.

  // Each entry holds one signed byte for each dimension, whose rank among all the bytes' values is its level.
  // `distances` is the number of distinct distances that a list of neighbours covers (ggml's nwant).
  Grid(std::span<const uint32_t> entries, int distances);
  Grid(std::span<const uint64_t> entries, int distances);

  // Returns the length of a point's list of neighbours in chunks. It is 0 for a point on the grid.
  size_t chunks(int32_t point) const { return slot(point) & 0xFF; }

  // Returns the neighbours of a point that is off the grid, ordered by distance and then by index.
  std::span<const uint16_t> neighbours(int32_t point) const {
    return {neighbours_.data() + (slot(point) >> 8), chunks(point) * kChunk};
  }

  // Returns the index of a point that is on the grid.
  uint32_t index(int32_t point) const { return slot(point) >> 8; }

 private:
  Grid(std::span<const std::byte> entries, size_t dimensions, int distances);

  uint32_t slot(int32_t point) const { return slots_[static_cast<uint32_t>(point)]; }

  // For each point, the low byte is its `chunks`. The rest is its index, or else the position of its neighbours.
  std::vector<uint32_t> slots_;
  std::vector<uint16_t> neighbours_;
};

// Returns the Grid of a constant table. It is built when a job first needs it, in a few milliseconds.
template <const auto& Entries, int Distances>
const Grid& grid_of() {
  static const Grid grid(Entries, Distances);
  return grid;
}

}  // namespace ferry
