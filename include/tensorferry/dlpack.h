/// Exchanging memory with other libraries through DLPack 1.x, without a copy. Include <dlpack/dlpack.h> to look inside.
#pragma once

#include <optional>
#include <string>

#include "tensorferry/array.h"

struct DLManagedTensorVersioned;
struct DLManagedTensor;

namespace ferry {

/// The result shares the array's memory and keeps it alive. Its holder calls its deleter once, on any thread.
/// `is_copy` sets the flag which tells that nobody else holds the memory. An array on a GPU is made ready for the
/// stream `consumer`, unless that is std::nullopt.
DLManagedTensorVersioned* to_dlpack(const Array& array, bool is_copy = false,
                                    std::optional<CudaStream> consumer = CudaStream());
/// For a consumer from before DLPack 1.0.
DLManagedTensor* to_legacy_dlpack(const Array& array, std::optional<CudaStream> consumer = CudaStream());

/// A tensor that reads `managed`'s memory, with any strides. CUDA's memory is read piece by piece, on the legacy
/// default stream. It takes `managed` over, even if it throws: DeviceError for any other device that the processor
/// cannot reach, or UnsupportedError for an unknown dtype or major version.
Tensor from_dlpack(std::string name, DLManagedTensorVersioned* managed);
Tensor from_dlpack(std::string name, DLManagedTensor* managed);

/// An array that is that very memory. It also throws std::invalid_argument, unless that is row-major and writable.
Array array_from_dlpack(DLManagedTensorVersioned* managed);
Array array_from_dlpack(DLManagedTensor* managed);

}  // namespace ferry
