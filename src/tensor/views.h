// Lazy views of other tensors. The callers check their arguments.
#pragma once

#include <functional>
#include <vector>

#include "tensor/data.h"

namespace ferry {

// One range for each axis. If the last cuts through blocks, or the base has a scale, the view is of the decoded f32
// values.
TensorDataPtr slice_view(const TensorDataPtr& base, std::vector<Range> ranges);

// With one axis.
TensorDataPtr flat_view(const TensorDataPtr& base);

// The f32 values of a quantized tensor, times its scale, of which any box can be read.
TensorDataPtr decoded_view(const TensorDataPtr& base);

TensorDataPtr reshape_view(const TensorDataPtr& base, Shape shape);

// The same values, which are as cheap to read in row-major runs as in any other box, and a note of how they are stored.
TensorDataPtr folded_view(const TensorDataPtr& values, Folded folded);

// Turns the elements of `box`, in the base's plain encoding, into the view's. Called from several threads.
using Derive = std::function<void(const Box& box, std::span<const std::byte> in, std::span<std::byte> out)>;

TensorDataPtr derived_view(const TensorDataPtr& base, DType dtype, Derive derive);

// Bytes that are labelled u8, as the type that they are.
TensorDataPtr reinterpreted(const TensorDataPtr& bytes, DType type);

}  // namespace ferry
