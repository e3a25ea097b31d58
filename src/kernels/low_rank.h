#pragma once

#include <cstddef>

namespace ferry {

struct LowRank {
  const float* left;   // [rows, rank]
  const float* right;  // [rank, columns]
  size_t rows;
  size_t rank;
  size_t columns;
  float scale;
  size_t right_stride = columns;  // The distance between the rows of `right`, in values.
};

// Adds (left x right) * scale to `values`, which is [rows, columns]. Each sum runs in order, from 0 and with no fused
// multiply-add, so every CPU gives the same bits.
void add_low_rank(const LowRank& product, float* values);

}  // namespace ferry
