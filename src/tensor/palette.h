// Palettized tensors, in which each stored index selects a value, or a short vector of values, from a lookup table.
#pragma once

#include "tensor/data.h"

namespace ferry {

// Returns the lazy f32 result of looking up `indexes`, whose values are 0 to 255. The caller checks the shapes.
//
// `palettes` has the axes of `indexes` and two more: the entries of a palette, whose number is a power of two, and the
// values of an entry. Its leading dimensions divide those of `indexes`, so that each palette serves a block of indexes.
// An entry's values lie along `vector_axis` of the result, which is longer than in `indexes` by that factor.
TensorDataPtr palette_view(TensorDataPtr indexes, TensorDataPtr palettes, size_t vector_axis);

}  // namespace ferry
