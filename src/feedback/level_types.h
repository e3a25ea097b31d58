// Describes, for error feedback, the ggml types in which each value is scale * level + offset for a level of its own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "feedback/feedback.h"

namespace ferry {

// What a block stores for one strip, apart from its f16 fields.
struct StripCodes {
  uint8_t codes[kStripColumns];  // Each level's number, counted from the lowest level.
  // In a block of 256, the multiples of the block's units that make each group's scale and its negated offset.
  int scales[2];
  int minimums[2];
};

struct LevelType {
  enum class Levels : uint8_t {
    kSymmetric,  // The integers from `lowest` to `highest`, with no offset.
    kAffine,     // The integers from 0 to `highest`, with an offset.
    kIq4,        // kIq4Levels, with no offset.
  };
  // The scales that the search tries. A symmetric or IQ4 candidate puts the group's peak at a distance from `first` to
  // `last` on the side of the lowest level. An affine one leaves from `first` to `last` steps of the group's range
  // beyond each of the two outermost levels.
  struct Search {
    size_t count;  // A multiple of 8.
    float first;
    float last;
  };

  const EncodingSpec* spec;
  Levels levels;
  int lowest;
  int highest;
  size_t group_size;
  // The range of a group's multiples in a block of 256. Both are 0 in a block of 32, whose f16 fields are the scale and
  // the offset themselves.
  int lowest_multiple;
  int highest_multiple;
  // The place in a block of its f16 scale. An affine type's other f16 field follows it.
  size_t scale_at;
  Search search;
  // A block's units are this much larger than its original values need, because feedback widens their range.
  float headroom;
  // Stores a strip in a block where the strip's bits are zeros so far.
  void (*pack)(const StripCodes& strip, size_t index, std::byte* block);
};

// Returns null if the encoding is no such type.
const LevelType* find_level_type(Encoding encoding);

}  // namespace ferry
