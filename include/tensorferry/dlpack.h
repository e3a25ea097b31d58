/// Exchanging memory with other libraries through DLPack 1.x, without a copy. Include <dlpack/dlpack.h> to look inside.
#pragma once

#include <string>

#include "tensorferry/array.h"

struct DLManagedTensorVersioned;
struct DLManagedTensor;

namespace ferry {

/// The result shares the array's memory and keeps it alive. Its holder calls its deleter once, on any thread.
/// `is_copy` sets the flag which tells that nobody else holds the memory.
DLManagedTensorVersioned* to_dlpack(const Array& array, bool is_copy = false);
/// For a consumer from before DLPack 1.0.
DLManagedTensor* to_legacy_dlpack(const Array& array);

/// A tensor that reads `managed`'s memory, with any strides. It takes `managed` over, even if it throws: DeviceError if
/// the processor cannot reach the memory, or UnsupportedError for an unknown dtype or major version.
Tensor from_dlpack(std::string name, DLManagedTensorVersioned* managed);
Tensor from_dlpack(std::string name, DLManagedTensor* managed);

/// Calls the deleter, for a holder that does not include DLPack's header.
void release_dlpack(DLManagedTensorVersioned* managed) noexcept;
void release_dlpack(DLManagedTensor* managed) noexcept;

}  // namespace ferry
