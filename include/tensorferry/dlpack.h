/// Sharing memory with other libraries through DLPack 1.x. Include <dlpack/dlpack.h> to look inside its structs.
#pragma once

#include <optional>
#include <string>

#include "tensorferry/array.h"

struct DLManagedTensorVersioned;
struct DLManagedTensor;

namespace ferry {

/// Returns a struct that shares the array's memory and keeps it alive. The receiver calls its deleter once, on any
/// thread. `is_copy` sets DLPack's flag which says that nobody else holds the memory. For an array on a GPU, later work
/// on the stream `consumer` waits until the array is filled, unless `consumer` is std::nullopt.
DLManagedTensorVersioned* to_dlpack(const Array& array, bool is_copy = false,
                                    std::optional<CudaStream> consumer = CudaStream());
/// Does the same for a consumer from before DLPack 1.0.
DLManagedTensor* to_legacy_dlpack(const Array& array, std::optional<CudaStream> consumer = CudaStream());

/// Returns a tensor that reads `managed`'s memory, with any strides. CUDA memory is read piece by piece, on the legacy
/// default stream. The call takes ownership of `managed`, even if it throws. It throws DeviceError for any other device
/// that the CPU cannot reach, and UnsupportedError for an unknown dtype or major version.
Tensor from_dlpack(std::string name, DLManagedTensorVersioned* managed);
Tensor from_dlpack(std::string name, DLManagedTensor* managed);

/// Returns an array over `managed`'s own memory. Ownership and errors are as for `from_dlpack`, and it also throws
/// std::invalid_argument unless the memory is row-major and writable.
Array array_from_dlpack(DLManagedTensorVersioned* managed);
Array array_from_dlpack(DLManagedTensor* managed);

}  // namespace ferry
