// The codebooks of ggml's IQ1, IQ2 and IQ3 types, with the lists of neighbours that their encoders search.
//
// A *point* is four levels from 0 to 7, or eight levels from 0 to 2: one level for each *dimension*, which is a
// position among that many consecutive values. The levels are packed into 16 bits, with the first lowest. A *grid* is
// the subset of the points that a type can store. When rounding gives a point that is off the grid, ggml takes the best
// of that point's *neighbours*. These are the grid points at the few smallest distances from it.
//
// The values that were rounded are nearest to the point's own levels. So if one neighbour lies between the point and a
// second neighbour in every dimension, it is at least as good as the second under any weights. If the two are also more
// than one step apart, the first *shields* the second. The *contenders* are the neighbours that no other shields. They
// are about two thirds of the list in IQ3, and a quarter in IQ2_XS.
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
  // Each list of points is followed by kPadding, up to a multiple of kChunk.
  static constexpr size_t kChunk = 8;
  static constexpr uint16_t kPadding = 0xFFFF;
  static constexpr size_t kMostNeighbours = 296;  // This is the length of IQ2_XS's longest list, with its padding.

  // Says where a list of points is, and how long it is without its padding.
  class List {
   public:
    List() = default;
    List(size_t start, size_t size) : bits_(static_cast<uint32_t>(start << kSizeBits | size)) {}
    size_t start() const { return bits_ >> kSizeBits; }
    size_t size() const { return bits_ & ((1U << kSizeBits) - 1); }

   private:
    static constexpr int kSizeBits = 9;
    uint32_t bits_;
  };

  // Each entry holds one signed byte for each dimension, whose rank among all the bytes' values is its level.
  // `distances` is the number of distinct distances that a list of neighbours covers (ggml's nwant).
  Grid(std::span<const uint32_t> entries, int distances);
  Grid(std::span<const uint64_t> entries, int distances);

  // Whether a grid has fewer contenders than neighbours. Neighbours at one distance cannot shield each other.
  static constexpr bool shields(int distances) { return distances > 1; }

  // Returns a number that is no point. Its contenders are one point twice, and that tie leaves it undecided.
  static constexpr int32_t not_a_point(size_t dimensions) { return dimensions == 4 ? 0x1000 : 0xAAAB; }

  bool has(int32_t point) const { return neighbours(point).size() == 0; }
  // Returns the index of a point that is on the grid.
  uint32_t index(int32_t point) const { return static_cast<uint32_t>(neighbours(point).start()); }

  // These lists are ordered by distance and then by index. They are empty for a point on the grid.
  List neighbours(int32_t point) const { return neighbours_[static_cast<uint32_t>(point)]; }
  List contenders(int32_t point) const { return contenders_[static_cast<uint32_t>(point)]; }
  std::span<const uint16_t> operator[](List list) const { return {points_.data() + list.start(), list.size()}; }

 private:
  Grid(std::span<const std::byte> entries, size_t dimensions, int distances);
  List add_list(std::span<const uint16_t> points);

  std::vector<List> neighbours_;  // For a point on the grid, `start` is its index.
  std::vector<List> contenders_;
  std::vector<uint16_t> points_;
};

// Returns the Grid of a constant table. It is built when a job first needs it, in a few milliseconds.
template <const auto& Entries, int Distances>
const Grid& grid_of() {
  static const Grid grid(Entries, Distances);
  return grid;
}

}  // namespace ferry
