// Measuring and scaling runs of floats.
#pragma once

#include <cstddef>

namespace ferry {

// It is found from the bits, so a NaN counts as larger than infinity. 0 for no values.
float largest_magnitude(const float* values, size_t count);

// Raises each of `peaks` to the largest magnitude among its `group` values, of which the last may have fewer.
void raise_peaks(const float* values, size_t count, size_t group, float* peaks);

// Those that are not zero, but have a smaller magnitude than `bound`.
size_t count_below(const float* values, size_t count, float bound);

void multiply(float* values, size_t count, float factor);

// Multiplies finite values, and holds the products to magnitudes of at most `limit`.
void multiply_within(float* values, size_t count, float factor, float limit);

}  // namespace ferry
