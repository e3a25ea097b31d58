/// The bridge to Core ML's MLMultiArray. It is built on Apple's systems and needs macOS 12.3 or iOS 15.4. Callers may
/// use ARC or not. The options and the errors are those of multi_array.h.
#pragma once

#include <functional>
#include <string>

#include "tensorferry/multi_array.h"

#ifdef __OBJC__
@class MLMultiArray;
#else
class MLMultiArray;
#endif

namespace ferry {

/// Returns an MLMultiArray that shares the tensor's memory where the dtype and the strides allow, and a copy otherwise.
/// The result is autoreleased, and keeps its memory alive. Throws DeviceError if Core ML refuses to make it.
MLMultiArray* to_ml_multi_array(const Tensor& tensor, const MultiArrayOptions& options = {});

/// Fills an existing array, such as one that a pixel buffer backs, in that array's dtype and strides.
void copy_to_ml_multi_array(const Tensor& tensor, MLMultiArray* array, const ReadOptions& options = {});

/// Returns a lazy tensor that retains the array, and copies nothing until it is read.
Tensor from_ml_multi_array(std::string name, MLMultiArray* array);

/// Calls `use` with the array's own memory, or with a dense copy if its rows are padded. The memory may only be read,
/// and only during the call.
void with_ml_multi_array(MLMultiArray* array, const std::function<void(const Array&)>& use);

}  // namespace ferry
