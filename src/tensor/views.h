// Lazy views of other tensors. The callers check their arguments.
#pragma once

#include <functional>
#include <vector>

#include "tensor/data.h"

namespace ferry {

// `ranges` has one range for each axis. If the last range cuts through blocks, or `base` has a scale, the slice is of
// the decoded f32 values.
TensorDataPtr slice_view(const TensorDataPtr& base, std::vector<Range> ranges);

// Returns a slice of the stored elements, without the scale of `base`, or null if the slice cuts through blocks.
TensorDataPtr stored_slice_view(const TensorDataPtr& base, std::vector<Range> ranges);

// Returns a one-dimensional view of the same elements, in row-major order.
TensorDataPtr flat_view(const TensorDataPtr& base);

// Returns the f32 values of a quantized tensor, multiplied by its scale. Boxes of it need not fall on block boundaries.
TensorDataPtr decoded_view(const TensorDataPtr& base);

TensorDataPtr reshape_view(const TensorDataPtr& base, Shape shape);

// Whether two tensors are known to have the same elements in the same order, because they are reshaped from the same
// data or lie at the same place in a source. It reads nothing.
bool are_same_elements(const TensorData& a, const TensorData& b);

// Attaches a Folded description to `values`, which must be as cheap to read in row-major runs as in any other box.
TensorDataPtr folded_view(const TensorDataPtr& values, Folded folded);

// Computes a view's elements for `box` from the same box of the base, which has a plain dtype. It must be thread-safe.
using Derive = std::function<void(const Box& box, std::span<const std::byte> in, std::span<std::byte> out)>;

TensorDataPtr derived_view(const TensorDataPtr& base, DType dtype, Derive derive);

// Relabels u8 data as `type`, another dtype of one byte. Data of any other dtype is returned unchanged.
TensorDataPtr reinterpreted(const TensorDataPtr& bytes, DType type);

// Returns a palettized tensor as f32: each of `indexes`, 0 to 255, selects a value or a short vector from a table.
//
// `palettes` has the axes of `indexes` and two more: the entries of a palette, whose number is a power of two, and the
// values of an entry. Its leading dimensions divide those of `indexes`, so that each palette serves a block of indexes.
// An entry's values lie along `vector_axis` of the result, which is longer than in `indexes` by that factor.
TensorDataPtr palette_view(TensorDataPtr indexes, TensorDataPtr palettes, size_t vector_axis);

}  // namespace ferry
