// The order in which the columns of one strip are rounded, and how each column's error reaches the later ones.
#pragma once

#include <cstddef>

#include "feedback/feedback.h"

namespace ferry {

// The arrays are indexed by the place in the order. A column is rounded toward its target plus the sum of
// shares[own place][earlier place] times each earlier column's residual, which is what that column aimed for less what
// it got. The strip's loss is then proportional to the sum of weight * residual^2.
struct LevelOrder {
  size_t columns[kStripColumns];
  float weights[kStripColumns];
  float shares[kStripColumns][kStripColumns];
};

// `moments` is the strip's 32 x 32 matrix D. Each run of `group_size` columns, which is 16 or 32, stays together.
LevelOrder order_levels(const float* moments, size_t group_size);

}  // namespace ferry
