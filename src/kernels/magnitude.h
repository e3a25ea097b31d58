// Measures and scales runs of floats.
#pragma once

#include <cstddef>

namespace ferry {

// Returns the largest magnitude, or 0 for no values. Bits are compared, so a NaN counts as larger than infinity.
float largest_magnitude(const float* values, size_t count);

// Raises `peaks[i]` to the largest magnitude in the i-th run of `group` values. The last run may be shorter.
void raise_peaks(const float* values, size_t count, size_t group, float* peaks);

// Counts the values that are not zero and have a magnitude below `bound`.
size_t count_below(const float* values, size_t count, float bound);

void multiply(float* values, size_t count, float factor);

// Multiplies finite values by `factor`, and clamps the products to [-limit, limit].
void multiply_within(float* values, size_t count, float factor, float limit);

}  // namespace ferry
