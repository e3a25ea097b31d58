// Repacks a stack of MXFP4 matrices between gpt-oss's checkpoints and ggml's blocks, without decoding it. The codes and
// the scales mean the same in both, so only their places change.
//
// transformers' parameter is [experts, in, out]. Its stored parts, and ggml's tensor, are [experts, out, in].
#pragma once

#include <optional>

#include "schemes/layer.h"

namespace ferry::schemes {

// Returns transformers' parameter, given its two parts. The caller checks their shapes.
Decoded decoded_stack(const Tensor& codes, const Tensor& scales);

// Returns the transpose of a checkpoint's stack as ggml's mxfp4. Returns nothing for any other tensor, which includes a
// stack whose values have been changed, as by an adapter. A slice of every other row is as fast to read as the whole.
std::optional<Tensor> repacked_for_ggml(const Tensor& stack);

// Does the reverse. The result is a folded tensor whose parts have the endings "_blocks" and "_scales". Returns nothing
// unless `stack` is ggml's mxfp4.
std::optional<Tensor> repacked_from_ggml(const Tensor& stack);

}  // namespace ferry::schemes
