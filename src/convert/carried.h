// What goes from a source to an output besides the tensors' values, where that depends on the source's format.
#pragma once

#include "convert/select.h"

namespace ferry {

// The source's metadata that belongs in the output. A PyTorch checkpoint's holds the settings of its training run,
// which stay behind with the branches that the job leaves out, and its credentials always do.
Metadata carried_metadata(const Archive& source, const Format& format, const ConvertOptions& options);

// Between two GGUF files, a tensor keeps the shape that it is stored under, and the key that records its real one.
void keep_stored_shapes(const Archive& source, std::span<Tensor> tensors);
// `before` has the same tensors, under the names that they had in the source.
void rename_shape_keys(const TensorList& before, std::span<const Tensor> tensors, Metadata& metadata);

// Refuses tensors that GGUF can hold and ggml cannot load.
void check_ggml_loads(std::span<const OutputTensor> tensors, const ConvertOptions& options);

}  // namespace ferry
