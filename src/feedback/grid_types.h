// What grid_rounder.cc needs to know about each of ggml's IQ1, IQ2 and IQ3 types.
#pragma once

#include <cstdint>

#include "feedback/grid_metric.h"
#include "kernels/codebook.h"

namespace ferry {

// One strip of one block, before it is packed.
struct GridStrip {
  uint32_t indexes[2 * kStripOctets];  // One for each octet, or two in IQ3.
  // For each octet, a bit for each negative value. In IQ1 it is 1 if the octet is shifted down.
  uint32_t signs[kStripOctets];
  uint32_t codes[kStripOctets];  // The scale code of each octet's group.
};

enum class GridSigns : uint8_t {
  kFree,          // Each value has a sign.
  kEven,          // An octet has an even number of minus signs.
  kShiftByOctet,  // The levels have signs of their own, and each octet is shifted up or down by 1/8.
  kShiftByGroup,  // The same, with one shift for a whole group.
};

// A value is its block's scale, times the odd multiple that its group's code stands for, times `unit`, times its level.
struct GridType {
  const EncodingSpec* spec;
  const Codebook& (*codebook)();
  GridSigns signs;
  size_t group_octets;
  int top_code;
  float unit;

  // The next four were chosen by the loss on a real model's matrices. At the top code, a block's peak comes to at most
  // `peak_level`, and each group's root mean square to at most `mean_level`. The levels above `peak_level` are headroom
  // for what feedback adds.
  float peak_level;
  float mean_level;
  // Rounding to the nearest point shrinks the values by about this share, so the targets are raised by it. Unlike the
  // rest of the error, shrinkage adds up over a model's matrices.
  float gain;
  // The number of scale codes that are tried for each group. In IQ1_S, a code counts once for each shift.
  int tried_candidates;

  // These get and set the bits of the block's f16 scale.
  uint16_t (*scale)(const std::byte* block);
  void (*set_scale)(std::byte* block, uint16_t bits);
  // Stores strip number `strip`, whose bits must be zeros so far.
  void (*pack)(const GridStrip& fields, size_t strip, std::byte* block);
};

// Returns null for an encoding that has no grid.
const GridType* find_grid_type(Encoding encoding);

}  // namespace ferry
