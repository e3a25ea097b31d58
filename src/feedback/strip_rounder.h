// The part of error feedback that knows a block type. feedback.cc decides what each strip should be, and a
// StripRounder finds the nearest values that the type can hold.
#pragma once

#include <array>
#include <memory>

#include "feedback/feedback.h"

namespace ferry {

// The address of one block in each row of a tile.
using TileBlocks = std::array<std::byte*, kTileRows>;

// The values of a tile are stored by column: the value of column c and row r is at index c * kTileRows + r. They are
// aligned to 64 bytes, finite, and below 2^30 in magnitude. A rounder must treat each row on its own.
class StripRounder {
 public:
  virtual ~StripRounder() = default;

  // Sets the fields that the strips of a block of 256 share, from the block's original `values`. The blocks are zeros
  // before this call, which is not made for blocks of 32. Returns false if a scale overflows.
  virtual bool start_blocks(const float* values, const TileBlocks& blocks) = 0;

  // Takes the 32 x 32 matrix D by which the following calls of `round` measure errors. D is finite, and is symmetric
  // and positive definite unless its file is damaged.
  virtual void use_moments(const float* moments) = 0;

  // Chooses the scales and codes of strip number `strip` of each block, and stores them in the block. It aims for the
  // least r D r^T, where r is `targets` less `rounded`. `rounded` receives the values that a decoder will give. A
  // block's strips come in any order, each once. Returns false if a scale overflows.
  virtual bool round(const float* targets, size_t strip, const TileBlocks& blocks, float* rounded) = 0;
};

// Each of these returns null for a type that it does not know.
std::unique_ptr<StripRounder> level_rounder(Encoding encoding);  // The types that round each value on its own.
std::unique_ptr<StripRounder> grid_rounder(Encoding encoding);   // IQ1 to IQ3, which round several values together.

}  // namespace ferry
