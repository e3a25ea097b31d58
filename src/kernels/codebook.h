// A grid of ggml's IQ1, IQ2 or IQ3 types, arranged for the exhaustive search of nearest_point-inl.h. grid.h defines
// points, levels and dimensions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ferry {

class Codebook {
 public:
  // Four points that have the same first half. A half is given by its number, whose digits are its levels, with the
  // first lowest, in base 3 or 8. A run that lacks points repeats its last.
  struct Run {
    uint8_t first_half;
    uint8_t second_halves[4];
  };

  // Each entry holds one signed byte for each dimension.
  explicit Codebook(std::span<const uint32_t> entries) : Codebook(std::as_bytes(entries), 4) {}
  explicit Codebook(std::span<const uint64_t> entries) : Codebook(std::as_bytes(entries), 8) {}

  size_t dimensions() const { return dimensions_; }
  // The value of each level, in ascending order. They are evenly spaced, but for the last.
  std::span<const float> levels() const { return levels_; }
  std::span<const Run> runs() const { return runs_; }
  // Returns the index of a point that is on the grid.
  uint32_t index(uint32_t point) const { return indexes_[point]; }

 private:
  Codebook(std::span<const std::byte> entries, size_t dimensions);

  size_t dimensions_;
  std::vector<float> levels_;
  std::vector<Run> runs_;
  std::vector<uint16_t> indexes_;
};

// Returns the Codebook of a constant table, which is built when a job first needs it.
template <const auto& Entries>
const Codebook& codebook_of() {
  static const Codebook codebook(Entries);
  return codebook;
}

}  // namespace ferry
